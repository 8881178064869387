# CartPole-v1. Angles are in radians; the pole has fallen at 0.21.
actions: [push left, push right]
groups:
  - name: lean
    predicates:
      - {text: pole leaning left, when: angle < -0.01}
      - {text: pole upright, when: abs(angle) <= 0.01}
      - {text: pole leaning right, when: angle > 0.01}
  - name: swing
    predicates:
      - {text: pole swinging left, when: angular_velocity < -0.05}
      - {text: pole steady, when: abs(angular_velocity) <= 0.05}
      - {text: pole swinging right, when: angular_velocity > 0.05}
  - name: place
    predicates:
      - {text: cart left of centre, when: position < -0.1}
      - {text: cart in the centre, when: abs(position) <= 0.1}
      - {text: cart right of centre, when: position > 0.1}
  - name: motion
    predicates:
      - {text: cart rolling left, when: velocity < -0.1}
      - {text: cart almost still, when: abs(velocity) <= 0.1}
      - {text: cart rolling right, when: velocity > 0.1}

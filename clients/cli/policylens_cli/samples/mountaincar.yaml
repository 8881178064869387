# MountainCar-v0. The valley's floor is at position -0.52 and the flag at 0.5.
actions: [accelerate left, do nothing, accelerate right]
groups:
  - name: place
    predicates:
      - {text: far up the left hill, when: position < -0.85}
      - {text: part way up the left hill, when: -0.85 <= position < -0.62}
      - {text: on the valley floor, when: -0.62 <= position < -0.42}
      - {text: part way up the right hill, when: -0.42 <= position < 0}
      - {text: near the flag, when: position >= 0}
  - name: motion
    predicates:
      - {text: speeding left, when: velocity < -0.02}
      - {text: rolling left, when: -0.02 <= velocity < -0.001}
      - {text: almost still, when: abs(velocity) <= 0.001}
      - {text: rolling right, when: 0.001 < velocity <= 0.02}
      - {text: speeding right, when: velocity > 0.02}

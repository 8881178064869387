# LunarLander-v3. The pad is at (0, 0), and a positive angle tilts the lander to the left.
actions: [do nothing, fire left engine, fire main engine, fire right engine]
groups:
  - name: height
    predicates:
      - {text: high up, when: y > 0.7}
      - {text: half way down, when: 0.2 < y <= 0.7}
      - {text: near the ground, when: y <= 0.2}
  - name: descent
    predicates:
      - {text: falling fast, when: y_velocity < -0.4}
      - {text: falling steadily, when: -0.4 <= y_velocity < -0.2}
      - {text: sinking gently, when: -0.2 <= y_velocity < -0.05}
      - {text: not falling, when: y_velocity >= -0.05}
  - name: place
    predicates:
      - {text: left of the pad, when: x < -0.2}
      - {text: over the pad, when: abs(x) <= 0.2}
      - {text: right of the pad, when: x > 0.2}
  - name: drift
    predicates:
      - {text: drifting left, when: x_velocity < -0.1}
      - {text: not drifting, when: abs(x_velocity) <= 0.1}
      - {text: drifting right, when: x_velocity > 0.1}
  - name: tilt
    predicates:
      - {text: tilted right, when: angle < -0.05}
      - {text: level, when: abs(angle) <= 0.05}
      - {text: tilted left, when: angle > 0.05}
  - name: spin
    predicates:
      - {text: turning right, when: angular_velocity < -0.05}
      - {text: not turning, when: abs(angular_velocity) <= 0.05}
      - {text: turning left, when: angular_velocity > 0.05}
  - name: legs
    predicates:
      - {text: in the air, when: left_leg + right_leg < 1}
      - {text: one leg down, when: 1 <= left_leg + right_leg < 2}
      - {text: both legs down, when: left_leg + right_leg >= 2}

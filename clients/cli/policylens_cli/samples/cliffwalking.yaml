# CliffWalking-v1. Row 3 holds the start (column 0), the cliff and the goal (column 11).
actions: [go up, go right, go down, go left]
groups:
  - name: row
    predicates:
      - {text: well clear of the cliff, when: row < 2}
      - {text: on the cliff's edge, when: 2 <= row < 3}
      - {text: at the start, when: row >= 3}
  - name: column
    predicates:
      - {text: in the first column, when: column < 1}
      - {text: on the way across, when: 1 <= column < 11}
      - {text: above the goal, when: column >= 11}

actions: [south, north, east, west, pick up, drop off]
groups:
  - name: passenger
    predicates:
      - {text: passenger at R, when: passenger == 0}
      - {text: passenger at G, when: passenger == 1}
      - {text: passenger at Y, when: passenger == 2}
      - {text: passenger at B, when: passenger == 3}
      - {text: passenger aboard, when: passenger == 4}

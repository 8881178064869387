environment: {id: ALE/Enduro-v5}
concepts:
  # The near end of the road's edge has the player's colour, but is one pixel wide.
  - name: Player
    rules: [{colours: [[192, 192, 192]], rows: [134, 154], width: [2, 32]}]
  - name: Car # at night and in fog, its tail lights
    rules:
      - except_colours:
          - [0, 68, 0] # the ground by day, at dusk, under ice, at night and in fog
          - [20, 60, 0]
          - [48, 56, 0]
          - [236, 236, 236]
          - [0, 0, 0]
          - [74, 74, 74]
          - [111, 111, 111] # the road's edge, from far to near
          - [142, 142, 142]
          - [170, 170, 170]
          - [192, 192, 192]
        rows: [70, 154]
  - name: Road Edge # only where the player can hit it
    rules: [{colours: [[170, 170, 170], [192, 192, 192]], rows: [130, 149], width: [1, 1]}]
anchor: Player
steps: 4997120 # the last whole update under 5M
network:
  revision: 2
  history: 3
  keep: 24
  object_radius: 14
  reach: 20
  policy_width: 128
  scenery: changing
  # Random play never speeds up enough to pass a car, so it would earn nothing to learn from.
  initial_bias: {FIRE: 2, RIGHTFIRE: 2, LEFTFIRE: 2}
# Random play this long passes through ice, dusk and night.
guidance: {frames: 2000, warm_up: 1500}
ppo: {environments: 64, epochs: 3, learning_rate: 0.0015, gae_lambda: 0.9}
predicates:
  actions: [COAST, ACCELERATE, RIGHT, LEFT, BRAKE, BRAKE+RIGHT, BRAKE+LEFT, ACCELERATE+RIGHT,
    ACCELERATE+LEFT]
  groups:
    - name: side
      predicates:
        - {text: nearer the left edge, when: road_edge_dx < 0}
        - {text: nearer the right edge, when: road_edge_dx > 0}
    - name: edge
      predicates:
        - text: near the road's edge
          when: player_count > 0 and road_edge_count > 0 and abs(road_edge_dx) < 22
        - {text: clear of the road's edge, when: abs(road_edge_dx) >= 22}
        - {text: no edge in view, when: road_edge_count == 0}
    - name: car side
      predicates:
        - {text: no car in view, when: car_count == 0}
        - {text: nearest car to the left, when: car_dx < -2}
        - {text: nearest car in line, when: player_count > 0 and car_count > 0 and abs(car_dx) <= 2}
        - {text: nearest car to the right, when: car_dx > 2}
    - name: car range
      predicates:
        - {text: a car close, when: player_count > 0 and car_count > 0 and car_dy >= -35}
        - {text: nearest car far ahead, when: car_dy < -35}
    - name: drift
      predicates:
        - {text: moving left, when: player_vx < -0.5}
        - {text: holding its line, when: player_count > 0 and abs(player_vx) <= 0.5}
        - {text: moving right, when: player_vx > 0.5}

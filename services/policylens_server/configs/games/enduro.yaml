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
steps: 1000000
network:
  keep: 24
  object_radius: 14
  reach: 20
  policy_width: 128
  scenery: changing
  # Random play never speeds up enough to pass a car, so it would earn nothing to learn from.
  initial_bias: {FIRE: 3, RIGHTFIRE: 3, LEFTFIRE: 3}
# Random play this long passes through ice, dusk and night.
guidance: {frames: 2000, warm_up: 1500}
ppo: {epochs: 3, learning_rate: 0.0015, gae_lambda: 0.9, entropy: 0.005}
predicates:
  actions: [COAST, ACCELERATE, RIGHT, LEFT, BRAKE, BRAKE+RIGHT, BRAKE+LEFT, ACCELERATE+RIGHT,
    ACCELERATE+LEFT]
  groups:
    - name: side
      predicates:
        - {text: on the left half of the road, when: road_edge_dx < 0}
        - {text: on the right half of the road, when: road_edge_dx >= 0}
    - name: edge
      predicates:
        - {text: near the road's edge, when: road_edge_count > 0 and abs(road_edge_dx) < 22}
        - {text: clear of the road's edge, when: road_edge_count == 0 or abs(road_edge_dx) >= 22}
    - name: car side
      predicates:
        - {text: next car to the left, when: car_dx < 0}
        - {text: next car ahead or to the right, when: car_count > 0 and car_dx >= 0}
        - {text: no car in view, when: car_count == 0}
    - name: car range
      predicates:
        - {text: a car close, when: car_count > 0 and car_dy >= -35}
        - {text: no car close, when: car_count == 0 or car_dy < -35}
    - name: drift
      predicates:
        - {text: drifting left, when: player_vx < -0.5}
        - {text: not drifting left, when: player_vx >= -0.5}

environment: {id: ALE/Pong-v5}
concepts:
  - name: Player
    rules: [{colours: [[92, 186, 92]], rows: [34, 193]}]
  - name: Ball
    rules: [{colours: [[236, 236, 236]], rows: [34, 193]}]
  - name: Opponent
    rules: [{colours: [[213, 130, 74]], rows: [34, 193]}]
anchor: Player
steps: 4997120 # the last whole update under 5M
network:
  revision: 2
  history: 3
  keep: 12
  object_radius: 18
  reach: 40
  policy_width: 128
  wavelengths: [64, 32, 16] # the paddle's winning edge is three pixels long
ppo:
  environments: 128
  horizon: 64 # lost points are rare, so a small batch is mostly noise
  minibatches: 4
  epochs: 6
  optimiser: muon
  learning_rate: 0.003
  final_discount: 0.997 # a slow point is as good as a quick one
  gae_lambda: 0.8
  reward_ends_round: true
predicates:
  # Actions of one name count as one in a graph: it shows how the paddle moves, not its button.
  actions: [STAY, STAY, UP, DOWN, UP, DOWN]
  groups:
    - name: direction
      predicates:
        - {text: no ball in view, when: ball_count == 0}
        - {text: ball approaching, when: ball_approach > 0.5}
        - text: ball not approaching
          when: player_count > 0 and ball_count > 0 and ball_approach <= 0.5
    - name: height
      predicates:
        - {text: ball above the paddle, when: ball_dy < -2}
        - text: ball level with the paddle
          when: player_count > 0 and ball_count > 0 and abs(ball_dy) <= 2
        - {text: ball below the paddle, when: ball_dy > 2}
    - name: paddle motion
      predicates:
        - {text: paddle moving up, when: player_vy < -0.5}
        - text: paddle standing still
          when: player_count > 0 and abs(player_vx) <= 0.5 and abs(player_vy) <= 0.5
        - {text: paddle moving down, when: player_vy > 0.5}
    - name: paddle place
      predicates:
        - {text: paddle high up, when: 0 < player_y < 70}
        - {text: paddle in the middle, when: 70 <= player_y <= 140}
        - {text: paddle low down, when: player_y > 140}
        - {text: paddle out of sight, when: player_count == 0}

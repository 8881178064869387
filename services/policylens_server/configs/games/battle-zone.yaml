# The stock environment shows the enemy's shells but never the player's: they take turns by frame.
environment: {id: ALE/BattleZone-v5}
concepts:
  # Only the radar's corners, where blips are rare: its centre then stays put, and a blip's
  # offset from it is the enemy's bearing and range.
  - name: Radar
    kind: fixture
    rules:
      - {colours: &rim [[111, 210, 111]], rows: [0, 9], columns: [70, 79]}
      - {colours: *rim, rows: [0, 9], columns: [90, 99]}
      - {colours: *rim, rows: [30, 39], columns: [70, 79]}
      - {colours: *rim, rows: [30, 39], columns: [90, 99]}
  - name: Blip # the radar's sweep is as white, but is a line
    rules:
      - colours: [[236, 236, 236]]
        rows: [4, 34]
        columns: [74, 95]
        on_lines_with: *rim
        width: [1, 1]
        alone: true
  - name: Shell
    rules:
      - colours: [[236, 236, 236]]
        rows: [88, 139]
        # A lost life fills the screen with noise of every colour.
        on_lines_with: &land
          [[111, 111, 111], [162, 98, 33], [134, 106, 38], [134, 134, 29], [109, 118, 43],
           [82, 126, 45], [50, 132, 50]]
  - name: Enemy
    rules:
      - colours:
          - [24, 80, 128] # tanks
          - [66, 136, 176]
          - [142, 142, 142]
          - [195, 144, 61] # supertanks
          - [170, 170, 170]
          - [223, 183, 85] # fighters
          - [148, 0, 0] # saucers
          - [200, 72, 72]
          - [214, 92, 92]
          - [228, 111, 111]
        rows: [88, 109]
        on_lines_with: *land
  - name: Cross Hair
    kind: fixture
    rules: [{colours: [[0, 0, 0]], rows: [80, 84], on_lines_with: *land}]
  - name: Lit Cross Hair # an enemy is in the line of fire
    kind: signal
    rules: [{colours: [[236, 200, 96]], rows: [80, 84], on_lines_with: *land}]
anchor: Radar
steps: 4096000
network: {revision: 2, history: 3, keep: 20, object_radius: 8, reach: 12, policy_width: 96}
guidance: {frames: 1000, warm_up: 2000} # a blip is one pixel, and shells are rare
ppo:
  environments: 64
  epochs: 3
  learning_rate: 0.0012
  # With less exploring, it settles for driving in circles.
  entropy: 0.012
  nudge: 2
  final_discount: 0.997
  vote_cost: 0.0001 # rewards are rare, so the usual cost outweighs what a firmer vote gains
  reward_unit: 2000
predicates:
  actions: [STAY, FIRE, FORWARD, RIGHT, LEFT, BACK, FORWARD+RIGHT, FORWARD+LEFT, BACK+RIGHT, BACK+LEFT,
    FORWARD+FIRE, RIGHT+FIRE, LEFT+FIRE, BACK+FIRE, FORWARD+RIGHT+FIRE, FORWARD+LEFT+FIRE,
    BACK+RIGHT+FIRE, BACK+LEFT+FIRE]
  groups:
    - name: radar
      predicates:
        - {text: radar empty, when: blip_count == 0}
        - {text: nearest blip to the left, when: blip_dx < -2}
        - text: nearest blip in line
          when: radar_count > 0 and blip_count > 0 and abs(blip_dx) <= 2
        - {text: nearest blip to the right, when: blip_dx > 2}
    - name: range
      predicates:
        - {text: nearest blip ahead, when: blip_dy < 0}
        - {text: nearest blip behind, when: blip_dy > 0}
    - name: enemy
      predicates:
        - {text: no enemy in view, when: enemy_count == 0}
        - {text: nearest enemy far left, when: enemy_dx < -8}
        - text: nearest enemy ahead
          when: radar_count > 0 and enemy_count > 0 and abs(enemy_dx) <= 8
        - {text: nearest enemy far right, when: enemy_dx > 8}
    - name: aim
      predicates:
        - {text: cross hair lit, when: lit_cross_hair_count > 0}
        - {text: cross hair not lit, when: lit_cross_hair_count == 0}
    - name: shell
      predicates:
        - {text: a shell in view, when: shell_count > 0}
        - {text: no shell in view, when: shell_count == 0}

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
network: {keep: 24, object_radius: 14, reach: 20}
# Random play this long passes through ice, dusk, night and fog.
guidance: {frames: 2000, warm_up: 3000, batches: 8}

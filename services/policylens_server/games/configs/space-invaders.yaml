# The stock environment shows the player's laser but never the aliens': they take turns by frame.
environment: {id: ALE/SpaceInvaders-v5}
concepts:
  - name: Player
    rules: [{colours: [[50, 132, 50]], rows: [185, 194]}]
  - name: Laser
    rules: [{colours: [[142, 142, 142]], rows: [0, 194]}]
  - name: Command Ship
    rules: [{colours: [[151, 25, 122]], rows: [10, 19]}]
  - name: Alien
    rules: [{colours: [[134, 134, 29]], rows: [20, 194]}]
  - name: Shield
    rules: [{colours: [[181, 83, 40]], rows: [160, 174]}]
anchor: Player
network: {keep: 124, object_radius: 9, reach: 12}
guidance: {frames: 600} # long enough to show the command ship
ppo: {epochs: 2}

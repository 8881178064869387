environment: {id: ALE/Pong-v5}
concepts:
  - name: Player
    rules: [{colours: [[92, 186, 92]], rows: [34, 193]}]
  - name: Ball
    rules: [{colours: [[236, 236, 236]], rows: [34, 193]}]
  - name: Opponent
    rules: [{colours: [[213, 130, 74]], rows: [34, 193]}]
anchor: Player
steps: 2500000
network: {keep: 12, object_radius: 18, policy_width: 128}
guidance: {batches: 2}
ppo: {reward_ends_round: true, gae_lambda: 0.9, entropy: 0.005, learning_rate: 0.0015}

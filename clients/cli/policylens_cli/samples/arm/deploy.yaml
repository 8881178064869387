joints: [shoulder, elbow, wrist]
observations:
  joint_pos_rel: {scale: [1, 1, 1]}
  joint_vel_rel: {scale: [1, 1, 1]}
  command: {scale: [1, 1]}
  last_action: {scale: [1, 1, 1]}

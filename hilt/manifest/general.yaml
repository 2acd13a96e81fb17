# What lies under the tuned kernels: these take any strides, on any GPU from sm_70 on.
version: 1
operations:
  - &general
    name: general_${type}_${target}
    for_each:
      type: [f16, bf16]
      build:
        - {target: sm_90a, opcode: tensor_op, k: 32, cost: {launch: 3, tile: 1, step: 0.25, latency: 0.9}}
        - {target: compute_80, opcode: tensor_op, k: 32, cost: {launch: 4, tile: 1, step: 0.25, latency: 0.9}}
        - {target: compute_70, opcode: simt, k: 16, cost: {launch: 5, tile: 1, step: 0.6, latency: 0.9}}
    opcode: $opcode
    layout: {a: any, b: any, d: any}
    precision: {a: $type, b: $type, accumulator: f32, d: [$type, f32]}
    kernel: {python: ../kernels/general.py, entry: general, warps: 8}
    architectures: [$target]
    tile: [64, 64, $k]
    ragged: true
    alignment: {a: 1, b: 1, c: 1, d: 1}
    launch: {grid: [tiles]}
    arguments: [a.view, b.view, d.view, epilogue]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    cost: $cost

  - <<: *general
    name: general_${type}_${size}x${size}_${target}
    for_each:
      shape:
        - {size: 64, warps: 8, step: 0.6, latency: 0.7}
        - {size: 16, warps: 4, step: 0.1, latency: 0.3}
      build:
        - {type: f32, target: sm_90a, opcode: simt, launch: 3}
        - {type: f32, target: compute_70, opcode: simt, launch: 4}
        - {type: f64, target: sm_90a, opcode: tensor_op, launch: 3}
        - {type: f64, target: compute_70, opcode: simt, launch: 4}
    precision: {a: $type, b: $type, accumulator: $type, d: $type}
    kernel: {python: ../kernels/general.py, entry: general, warps: $warps}
    tile: [$size, $size, 16]
    cost: {launch: $launch, tile: 0.5, step: $step, latency: $latency}

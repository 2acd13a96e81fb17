# What lies under the tuned kernels: these take any strides, on any GPU from sm_70 on.
version: 1
operations:
  - &general
    name: general_${type}_${target}
    for_each:
      type: [f16, bf16]
      build:
        - {target: sm_90a, opcode: tensor_op, k: 32, cost: {launch: 2, tile: 0.2, step: 1.36, latency: 1.8}}
        - {target: compute_80, opcode: tensor_op, k: 32, cost: {launch: 3, tile: 0.2, step: 1.4, latency: 1.8}}
        - {target: compute_70, opcode: simt, k: 16, cost: {launch: 3, tile: 0.6, step: 1.05, latency: 1.4}}
    opcode: $opcode
    layout: {a: any, b: any, d: any}
    precision: {a: $type, b: $type, accumulator: f32, d: [$type, f32]}
    kernel: {python: ../kernels/general.py, entry: general, warps: 8}
    architectures: [$target]
    tile: [64, 64, $k]
    ragged: true
    alignment: {a: 1, b: 1, c: 1, d: 1}
    launch: {grid: [tiles]}
    arguments: [a.planes, b.planes, d.planes, epilogue]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    cost: $cost

  # The same kernel, told that K is contiguous and aligned, so that other GPUs can load whole vectors ahead of use.
  - <<: *general
    name: general_${type}_rc_compute_80
    for_each: {type: [f16, bf16]}
    opcode: tensor_op
    layout: {a: row, b: column, d: any}
    architectures: [compute_80]
    kernel: {python: ../kernels/general.py, entry: general, warps: 8, stages: 4}
    tile: [128, 64, 32]
    multiples: {k: 8}
    arguments: [a.view, b.view, d.planes, epilogue]
    alignment: {a: 16, b: 16, c: 1, d: 1}
    cost: {launch: 3.4, tile: 2.4, step: 0.31, latency: 0.31}

  - <<: *general
    name: general_${type}_${size}x${size}_${target}
    for_each:
      shape:
        - {size: 64, warps: 8, cost: {launch: $launch, tile: 0.6, step: 1, latency: 1.1}}
        - {size: 16, warps: 4, cost: {launch: $launch, tile: 0.05, step: 0.17, latency: 0.3}}
      build:
        - {type: f32, target: sm_90a, opcode: simt, launch: 3}
        - {type: f32, target: compute_70, opcode: simt, launch: 4}
        - {type: f64, target: sm_90a, opcode: tensor_op, launch: 3}
        - {type: f64, target: compute_70, opcode: simt, launch: 4}
    precision: {a: $type, b: $type, accumulator: $type, d: $type}
    kernel: {python: ../kernels/general.py, entry: general, warps: $warps}
    tile: [$size, $size, 16]

# What lies under the tuned kernels: these take any strides, on any GPU from sm_70 on.
version: 1
operations:
  - &general
    name: general_${type}_${target}
    for_each:
      type: [f16, bf16]
      build:
        - {target: sm_90a, opcode: tensor_op, k: 32}
        - {target: compute_80, opcode: tensor_op, k: 32}
        - {target: compute_70, opcode: simt, k: 16}
    opcode: $opcode
    layout: {a: any, b: any, d: any}
    precision: {a: $type, b: $type, accumulator: f32, d: [$type, f32]}
    kernel: {python: ../kernels/general.py, entry: general, warps: 8}
    architectures: [$target]
    tile: [64, 64, $k]
    ragged: true
    alignment: {a: 1, b: 1, c: 1, d: 1}
    launch: {grid: [tiles]}
    arguments: [a.planes, b.planes, d.planes, k, k.shift, epilogue]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    summation: general_${opcode}
    cost: general_16_${target}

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
    arguments: [a.view, b.view, d.planes, k, k.shift, epilogue]
    alignment: {a: 16, b: 16, c: 1, d: 1}
    summation: general_tensor_op
    cost: general_16_rc_compute_80

  - <<: *general
    name: general_${type}_${size}x${size}_${target}
    for_each:
      shape:
        - {size: 64, warps: 8}
        - {size: 16, warps: 4}
      build:
        - {type: f32, target: sm_90a, opcode: simt}
        - {type: f32, target: compute_70, opcode: simt}
        - {type: f64, target: sm_90a, opcode: tensor_op}
        - {type: f64, target: compute_70, opcode: simt}
    precision: {a: $type, b: $type, accumulator: $type, d: $type}
    kernel: {python: ../kernels/general.py, entry: general, warps: $warps}
    tile: [$size, $size, 16]
    cost: general_${type}_${size}x${size}_${target}

  # For the narrow types, quantised weights and groups.
  - <<: *general
    name: mixed_${type}_${target}
    for_each:
      types:
        - {type: s32, sums: s32, a: &integers [s8, u8, s4, u4, b1], b: *integers, d: [s32, s8, u8, f16, bf16, f32]}
        - {type: f16, sums: f32, a: [e4m3, e5m2, f16], b: [e4m3, e5m2, f16, s8, u8, s4, u4], d: [f16, bf16, f32, e4m3, e5m2]}
        - {type: bf16, sums: f32, a: bf16, b: [s4, u4, s8, u8, e4m3, e5m2, bf16], d: [bf16, f32]}
      build:
        - {target: sm_90a, opcode: tensor_op}
        - {target: compute_80, opcode: tensor_op}
        - {target: compute_70, opcode: simt}
    precision: {a: $a, b: $b, accumulator: $sums, d: $d}
    kernel: {python: ../kernels/mixed.py, entry: mixed, warps: 8, stages: 1, constants: {WIDENED: $type}}
    tile: [32, 64, 32]
    arguments: [a.view, b.view, d.view, k, k.shift, scaled_epilogue, a.scales, b.scales, b.zeros, zero, xor, groups]
    summation: mixed_${opcode}
    cost: mixed_${target}

  - &wrapping
    <<: *general
    name: wrapping_${type}_${target}
    for_each:
      width: [{type: s32, n: 64, step: 3.3}, {type: s64, n: 32, step: 5.5}]
      build:
        - {target: sm_90a, opcode: tensor_op, tile: [64, $n, 32], slower: 0}
        - {target: compute_80, opcode: tensor_op, tile: [64, $n, 32], slower: -1}
        - {target: compute_70, opcode: simt, tile: [32, 32, 4], slower: -2}
    precision: {a: $type, b: $type, accumulator: $type, d: $type}
    tile: $tile
    kernel: {python: ../kernels/wrapping.py, entry: wrapping, warps: 8, stages: 1}
    arguments: [a.view, b.view, d.view, k, k.shift]
    activations: []
    summation: null
    priority: $slower
    cost: {launch: 2, tile: 1, step: $step}

  # For vectors, where a large tile would be nearly empty.
  - <<: *wrapping
    name: wrapping_${type}_deep
    for_each: {type: [s32, s64], build: [{target: sm_90a, opcode: simt, tile: [2, 2, 1024], slower: 0, step: 0.3}]}

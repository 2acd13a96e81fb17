# A column-major D is served by swapping the operands, so four layouts cover all eight.
version: 1
operations:
  - &hopper
    name: hopper_${type}_${layout}_${m}x${n}_${variant}
    for_each:
      type: &types [f16, bf16]
      layouts: &layouts
        - {layout: rr, a: row, b: row}
        - {layout: rc, a: row, b: column}
        - {layout: cr, a: column, b: row}
        - {layout: cc, a: column, b: column}
      shape:
        - {m: 128, n: 256, variant: c21, cluster: [2, 1], stages: 4, buffers: 2, alternate: false, cost: {launch: 3, tile: 1.2, step: 0.66, epilogue: 3}}
        - {m: 128, n: 128, variant: p21, cluster: [2, 1], stages: 6, buffers: 2, alternate: true, cost: {launch: 3, tile: 1.2, step: 0.34, epilogue: 3, overlapped: true}}
        - {m: 64, n: 64, variant: p11, cluster: [1, 1], stages: 8, buffers: 2, alternate: true, cost: {launch: 2, tile: 0.4, step: 0.15, epilogue: 1, overlapped: true}}
    opcode: tensor_op
    layout: {a: $a, b: $b, d: row}
    precision: {a: $type, b: $type, accumulator: f32, d: [$type, f32]}
    kernel:
      python: ../kernels/hopper.py
      entry: hopper
      registers: 168
      constants: {STAGES: $stages, BUFFERS: $buffers, ALTERNATE: $alternate}
    architectures: [sm_90a]
    schedule: persistent
    tile: [$m, $n, 64]
    ragged: true
    alignment: {a: 16, b: 16, c: 1, d: 16}
    # The kernel counts in 32 bits, and needs room to step past the last tile.
    limits: {m: 1000000000, n: 1000000000, k: 1000000000, tiles: 100000000}
    tensor_maps:
      a: &block {box: [64, 64], swizzle: 128, element_bytes: 2}
      b: *block
      d: *block
    launch: {cluster: $cluster, dependent: true}
    arguments: [a.map, b.map, d.map, a.batches, b.batches, m, n, k, batch, d.view, epilogue]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    cost: $cost

  # These write D with ordinary stores, so its rows may start anywhere.
  - <<: *hopper
    name: hopper_${type}_${layout}_${m}x${n}_${variant}_unaligned
    for_each:
      type: *types
      layouts: *layouts
      shape:
        - {m: 128, n: 128, variant: p21, cluster: [2, 1], stages: 6, buffers: 2, alternate: true, cost: {launch: 3, tile: 3, step: 0.35, epilogue: 3, overlapped: true}}
    kernel:
      python: ../kernels/hopper.py
      entry: hopper
      registers: 168
      constants: {STAGES: $stages, BUFFERS: $buffers, ALTERNATE: $alternate, d_map: null}
    alignment: {a: 16, b: 16, c: 1, d: 1}
    tensor_maps: {a: *block, b: *block}
    arguments: [a.map, b.map, a.batches, b.batches, m, n, k, batch, d.view, epilogue]

# A column-major D is served by swapping the operands, so four layouts cover all eight.
# A name ends with the tile, and with _x2 where a cluster of two tiles shares each load of B.
version: 1
operations:
  - &hopper
    name: hopper_${type}_${layout}_${shape}
    for_each:
      type: &types [f16, bf16]
      # With K contiguous, one box holds a block's whole share of a stage. Otherwise a box is 64 wide.
      layouts: &layouts
        - {layout: rr, a: row, b: row, a_box: $m, b_box: 64}
        - {layout: rc, a: row, b: column, a_box: $m, b_box: $n_share}
        - {layout: cr, a: column, b: row, a_box: 64, b_box: 64}
        - {layout: cc, a: column, b: column, a_box: 64, b_box: $n_share}
      shapes:
        - &wide
          {shape: 128x256_x2, m: 128, n: 256, cluster: 2, n_share: 128, stages: 4, strip: 64, swizzle: 128,
           alternate: false, cost: {launch: 3, tile: 0.6, step: 0.67, latency: 0.59, epilogue: 1.5}}
        - {shape: 128x224_x2, m: 128, n: 224, cluster: 2, n_share: 112, stages: 4, strip: 32, swizzle: 64,
           alternate: false, cost: {launch: 3, tile: 0.6, step: 0.6, latency: 0.53, epilogue: 1.8}}
        - {shape: 128x192_x2, m: 128, n: 192, cluster: 2, n_share: 96, stages: 4, strip: 64, swizzle: 128,
           alternate: false, cost: {launch: 3, tile: 0.5, step: 0.52, latency: 0.45, epilogue: 1.2}}
        - &square
          {shape: 128x128_x2, m: 128, n: 128, cluster: 2, n_share: 64, stages: 6, strip: 64, swizzle: 128,
           alternate: true, cost: {launch: 3, tile: 0.8, step: 0.355, latency: 0.3, epilogue: 1, overlapped: true}}
        - {shape: 128x128, m: 128, n: 128, cluster: 1, n_share: 128, stages: 6, strip: 64, swizzle: 128,
           alternate: true, cost: {launch: 2.5, tile: 0.8, step: 0.41, latency: 0.3, epilogue: 1, overlapped: true}}
        - &small
          {shape: 64x128, m: 64, n: 128, cluster: 1, n_share: 128, stages: 8, strip: 64, swizzle: 128,
           alternate: true, cost: {launch: 2.5, tile: 0.4, step: 0.27, latency: 0.2, epilogue: 0.5, overlapped: true}}
        - {shape: 64x64, m: 64, n: 64, cluster: 1, n_share: 64, stages: 12, strip: 64, swizzle: 128,
           alternate: true, cost: {launch: 2.3, tile: 0.2, step: 0.19, latency: 0.13, epilogue: 0.3, overlapped: true}}
    opcode: tensor_op
    layout: {a: $a, b: $b, d: row}
    precision: {a: $type, b: $type, accumulator: f32, d: [$type, f32]}
    kernel: &kernel
      python: ../kernels/hopper.py
      entry: hopper
      warps: 8
      registers: 168
      constants: &constants {STAGES: $stages, STRIP: $strip, ALTERNATE: $alternate}
    architectures: [sm_90a]
    schedule: persistent
    tile: [$m, $n, 64]
    ragged: true
    alignment: {a: 16, b: 16, c: 1, d: 16}
    # The kernel counts in 32 bits, and needs room to step past the last tile.
    limits: {m: 1000000000, n: 1000000000, k: 1000000000, tiles: 100000000}
    tensor_maps:
      a: &a_map {box: [$a_box, 64], swizzle: 128}
      b: &b_map {box: [$b_box, 64], swizzle: 128}
      d: {box: [16, $strip], swizzle: $swizzle, element_bytes: 2}
    launch: {cluster: [$cluster], dependent: true}
    arguments: [a.map, b.map, d.map, a.batches, b.batches, m, n, k, batch, d.view, epilogue]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    cost: $cost

  # These write D with ordinary stores, so its rows may start and end anywhere.
  - <<: *hopper
    name: hopper_${type}_${layout}_${shape}_unaligned
    for_each:
      type: *types
      layouts: *layouts
      shapes:
        - {<<: *wide, cost: {launch: 3.5, tile: 2.5, step: 0.67, latency: 0.59, epilogue: 1.5}}
        - {<<: *square, cost: {launch: 3.5, tile: 3, step: 0.37, latency: 0.3, epilogue: 1, overlapped: true}}
        - {<<: *small, cost: {launch: 3, tile: 1.5, step: 0.28, latency: 0.2, epilogue: 0.5, overlapped: true}}
    kernel: {<<: *kernel, constants: {<<: *constants, d_map: null}}
    alignment: {a: 16, b: 16, c: 1, d: 1}
    tensor_maps: {a: *a_map, b: *b_map}
    arguments: [a.map, b.map, a.batches, b.batches, m, n, k, batch, d.view, epilogue]

# f32 at full accuracy on the bf16 tensor cores.
version: 1
operations:
  - name: triple_f32_${shape}
    for_each:
      shapes:
        - {shape: 128x128_2x1, cluster: [2, 1], m_share: 128, n_share: 64,
           cost: {launch: 3, tile: 2, step: 0.635, latency: 0.58, epilogue: 1}}
        - {shape: 128x128_1x2, cluster: [1, 2], m_share: 64, n_share: 128,
           cost: {launch: 3, tile: 2, step: 0.64, latency: 0.585, epilogue: 1}}
        - {shape: 128x128, cluster: [1, 1], m_share: 128, n_share: 128,
           cost: {launch: 3, tile: 2, step: 0.65, latency: 0.58, epilogue: 1}}
    opcode: tensor_op
    layout: {a: row, b: column, d: row}
    precision: {a: f32, b: f32, accumulator: f32, d: f32}
    split: {type: bf16, parts: 3}
    kernel: {python: ../kernels/triple.py, entry: triple, warps: 8, registers: 168, constants: {STAGES: 7}}
    architectures: [sm_90a]
    schedule: persistent
    tile: [128, 128, 64]
    ragged: true
    multiples: {n: 4}
    alignment: {a: 16, b: 16, c: 1, d: 16}
    limits: {m: 1000000000, n: 1000000000, k: 400000000, tiles: 100000000}
    tensor_maps:
      a: {box: [$m_share, 64], swizzle: 128}
      b: {box: [$n_share, 64], swizzle: 128}
    launch: {cluster: $cluster, dependent: true}
    arguments: [a.map, b.map, a.batches, b.batches, m, n, k, batch, d.view, epilogue, flags]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    cost: $cost

  - name: split_f32_${order}
    kind: split
    for_each: {order: [row, column]}
    layout: {a: $order, d: row}
    precision: {a: f32, d: bf16}
    split: {type: bf16, parts: 3}
    kernel: {python: ../kernels/split.py, entry: split, warps: 8}
    architectures: [sm_90a]
    tile: [64, 192]
    ragged: true
    multiples: {n: 192}
    alignment: {a: 1, d: 16}
    launch: {grid: [tiles], dependent: true}
    arguments: [a.view, d.view, flags, independent]
    cost: {launch: 1, tile: 0.5}

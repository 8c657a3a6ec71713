import type { Tensor, Tensors } from '../../base/core/tensor.js'
import type { OnnxSession } from '../node/session.js'
import { fromHalfBits, makeTensor } from '../node/tensors.js'
import { biasInput } from './attention-patch.js'
import { type Block, paddedWidth } from './block.js'
import { addedInputs, pickedFrom } from './graph-patch.js'
import { hiddenStates, type Layout, type PaddingRule } from './layout.js'

export interface Graphs {
  readonly decoder: OnnxSession
  readonly firstDecoder: OnnxSession | undefined
  readonly encoder: OnnxSession | undefined
}

/** Makes a run's tokens alternatives for one position, and not a sequence. */
export interface Branching {
  readonly position: number
  /** Whether a new token may attend to a cached one. */
  sees(token: number, column: number): boolean
}

interface Extras {
  readonly newSource?: Tensors
  readonly branching?: Branching
  /** For finding out whether the graph takes a cache that is padded to this. */
  readonly leastWidth?: number
}

const noBias = makeTensor('float32', Float32Array.of(0), [1, 1])

/** A model's graphs, run on blocks. Each run adds to the block's cache, and gives each row's logits. */
export class Network {
  constructor(
    readonly graphs: Graphs,
    readonly layout: Layout,
    private readonly startToken: number,
  ) {}

  /** Adds the next piece of a prompt to a block of one row. An encoder needs all of it at once. */
  async read(block: Block, ids: readonly number[]): Promise<Float32Array> {
    const { encoder } = this.graphs
    if (encoder === undefined) return (await this.run(block, ids, 'exact'))[0] as Float32Array
    const dims = [1, ids.length]
    const given = { input_ids: ints(ids, dims), attention_mask: mask([ids.length], ids.length) }
    const output = encoder.outputNames.slice(0, 1)
    const [hidden] = Object.values(await encoder.runChecked(forGraph(encoder, given), output))
    const source = {
      [hiddenStates]: hidden as Tensor,
      encoder_attention_mask: given.attention_mask,
    }
    const [logits] = await this.run(block, [this.startToken], 'exact', { newSource: source })
    return logits as Float32Array
  }

  /** Adds as many of `ids` to each row. With `branching`, gives the logits of each id of its one row. */
  async run(
    { own, source, rows }: Block,
    ids: readonly number[],
    rule: PaddingRule,
    { newSource, branching, leastWidth = 0 }: Extras = {},
  ): Promise<Float32Array[]> {
    const [count, longest] = [ids.length / rows.length, own.longest]
    own.reshape(rule === 'exact' ? longest : Math.max(leastWidth, paddedWidth(longest + 1)))
    const { lengths, width } = own
    const columns = rule === 'grouped' ? lengths : range(width, count)
    const kept = branching === undefined ? 1 : count
    const grown = lengths.map((length) => length + 1)
    const given = {
      ...own.tensors(),
      ...source.tensors(),
      input_ids: ints(ids, [rows.length, count]),
      attention_mask: rule === 'grouped' ? mask(grown, longest + 1) : mask(lengths, width, count),
      position_ids: ints(
        branching ? ids.map(() => branching.position) : lengths.flatMap((it) => range(it, count)),
        [rows.length, count],
      ),
      cache_position: ints(range(width, count)),
      use_cache_branch: makeTensor('bool', Uint8Array.of(longest > 0 ? 1 : 0), [1]),
      num_logits_to_keep: ints([kept], []),
      encoder_attention_mask: mask(source.lengths, source.width),
      [addedInputs.columns]: ints(columns),
      [biasInput]: branching ? biasOf(branching, count, longest, width) : noBias,
      ...newSource,
    }
    const graph = (longest === 0 && this.graphs.firstDecoder) || this.graphs.decoder
    const position = graph.inputNames.includes('num_logits_to_keep') ? 0 : count - kept
    const planes = [...this.layout.own, ...(newSource ? this.layout.source : [])]
    const wanted = planes.map(({ output }) => output).filter((name) => name !== hiddenStates)
    const outputs = await graph.runChecked(
      forGraph(graph, { ...given, [addedInputs.position]: ints(range(position, kept)) }),
      [pickedFrom('logits'), ...wanted],
    )
    own.reshape(Math.max(width, longest + count))
    own.extend(outputs, count, rule === 'grouped' ? (row) => row : () => 0)
    if (newSource !== undefined) {
      const length = newSource[hiddenStates]?.dims[1] ?? 0
      source.reshape(length)
      source.extend({ ...outputs, ...newSource }, length, () => 0)
    }
    return rowsOf(outputs[pickedFrom('logits')] as Tensor)
  }
}

/** The inputs that this graph takes. Some have int32 where the usual is int64. */
function forGraph({ inputMetadata }: OnnxSession, given: Tensors): Tensors {
  const entries = inputMetadata.map(({ name, type }) => {
    const tensor = given[name]
    if (tensor?.type !== 'int64' || type !== 'int32') return [name, tensor]
    return [name, makeTensor(type, Int32Array.from(tensor.data, Number), tensor.dims)]
  })
  return Object.fromEntries(entries)
}

function range(start: number, count: number): number[] {
  return Array.from({ length: count }, (_, index) => start + index)
}

function ints(values: readonly number[], dims: readonly number[] = [values.length]): Tensor {
  return { type: 'int64', data: BigInt64Array.from(values, BigInt), dims }
}

/** Ones for each row's own tokens, and for the `added` ones after the padding. */
function mask(lengths: readonly number[], width: number, added = 0): Tensor {
  const total = width + added
  const data = new BigInt64Array(lengths.length * total).fill(1n)
  for (const [row, length] of lengths.entries()) {
    data.fill(0n, row * total + length, row * total + width)
  }
  return { type: 'int64', data, dims: [lengths.length, total] }
}

function biasOf({ sees }: Branching, count: number, cached: number, width: number): Tensor {
  const total = width + count
  const data = new Float32Array(count * total).fill(-Infinity)
  for (let token = 0; token < count; token++) {
    for (let column = 0; column < cached; column++) {
      if (sees(token, column)) data[token * total + column] = 0
    }
    data[token * total + width + token] = 0
  }
  return { type: 'float32', data, dims: [count, total] }
}

let halves: Float32Array | undefined

function rowsOf(logits: Tensor): Float32Array[] {
  const size = logits.dims.at(-1) ?? 1
  const all = logits.type === 'float16' ? widen(logits.data) : (logits.data as Float32Array)
  return range(0, all.length / size).map((row) => all.subarray(row * size, (row + 1) * size))
}

function widen(bits: Uint16Array): Float32Array {
  halves ??= Float32Array.from({ length: 2 ** 16 }, (_, pattern) => fromHalfBits(pattern))
  const values = new Float32Array(bits.length)
  for (let at = 0; at < bits.length; at++) values[at] = halves[bits[at] as number] as number
  return values
}

// Runs a generator's graphs: fills their inputs, and extends the KV cache from their outputs.
import type { Tensor, Tensors } from '../../base/core/tensor.js'
import { widenFloat16 } from '../../base/formats/float16.js'
import { makeTensor } from '../node/tensors.js'
import type { OnnxSession } from '../onnx/session.js'
import { type Batch, paddedWidth } from './batches.js'
import { type CacheLayout, hiddenStates, type PaddingRule } from './cache-layout.js'
import { addedInputs, biasInput, pickedFrom } from './graph-patch.js'

export interface Graphs {
  readonly decoder: OnnxSession
  readonly firstDecoder: OnnxSession | undefined
  readonly encoder: OnnxSession | undefined
}

/** Makes a run's tokens alternatives for one position, and not a sequence. */
interface Branching {
  readonly position: number
  /** Whether a new token may attend to a cached one. */
  sees(token: number, column: number): boolean
}

interface RunOptions {
  readonly newSource?: Tensors
  readonly branching?: Branching
  /** For finding out whether the graph takes a cache that is padded to this. */
  readonly minWidth?: number
}

const noBias = makeTensor('float32', Float32Array.of(0), [1, 1])

/** A model's graphs, run on batches. Each run adds to the batch's cache, and gives each row's logits. */
export class ModelRunner {
  constructor(
    readonly graphs: Graphs,
    readonly layout: CacheLayout,
    private readonly startToken: number,
  ) {}

  /** Adds the next chunk of a prompt to a batch of one row. An encoder needs all of it at once. */
  async prefill(batch: Batch, ids: readonly number[]): Promise<Float32Array> {
    const { encoder } = this.graphs
    if (encoder === undefined) return (await this.run(batch, ids, 'exact'))[0] as Float32Array
    const dims = [1, ids.length]
    const given = { input_ids: ints(ids, dims), attention_mask: mask([ids.length], ids.length) }
    const output = encoder.outputNames.slice(0, 1)
    const [hidden] = Object.values(await encoder.runChecked(forGraph(encoder, given), output))
    const crossCache = {
      [hiddenStates]: hidden as Tensor,
      encoder_attention_mask: given.attention_mask,
    }
    const [logits] = await this.run(batch, [this.startToken], 'exact', { newSource: crossCache })
    return logits as Float32Array
  }

  /** Adds as many of `ids` to each row. With `branching`, gives the logits of each id of its one row. */
  async run(
    { selfCache, crossCache, rows }: Batch,
    ids: readonly number[],
    rule: PaddingRule,
    { newSource, branching, minWidth = 0 }: RunOptions = {},
  ): Promise<Float32Array[]> {
    const [count, longest] = [ids.length / rows.length, selfCache.longest]
    selfCache.reshape(rule === 'exact' ? longest : Math.max(minWidth, paddedWidth(longest + 1)))
    const { lengths, width } = selfCache
    const columns = rule === 'grouped' ? lengths : range(width, count)
    const kept = branching === undefined ? 1 : count
    const grown = lengths.map((length) => length + 1)
    const given = {
      ...selfCache.tensors(),
      ...crossCache.tensors(),
      input_ids: ints(ids, [rows.length, count]),
      attention_mask: rule === 'grouped' ? mask(grown, longest + 1) : mask(lengths, width, count),
      position_ids: ints(
        branching ? ids.map(() => branching.position) : lengths.flatMap((it) => range(it, count)),
        [rows.length, count],
      ),
      cache_position: ints(range(width, count)),
      use_cache_branch: makeTensor('bool', Uint8Array.of(longest > 0 ? 1 : 0), [1]),
      num_logits_to_keep: ints([kept], []),
      encoder_attention_mask: mask(crossCache.lengths, crossCache.width),
      [addedInputs.columns]: ints(columns),
      [biasInput]: branching ? biasOf(branching, count, longest, width) : noBias,
      ...newSource,
    }
    const graph = (longest === 0 && this.graphs.firstDecoder) || this.graphs.decoder
    const position = graph.inputNames.includes('num_logits_to_keep') ? 0 : count - kept
    const kvTensors = [...this.layout.selfCache, ...(newSource ? this.layout.crossCache : [])]
    const wanted = kvTensors.map(({ output }) => output).filter((name) => name !== hiddenStates)
    const outputs = await graph.runChecked(
      forGraph(graph, { ...given, [addedInputs.position]: ints(range(position, kept)) }),
      [pickedFrom('logits'), ...wanted],
    )
    selfCache.reshape(Math.max(width, longest + count))
    selfCache.extend(outputs, count, rule === 'grouped' ? (row) => row : () => 0)
    if (newSource !== undefined) {
      const length = newSource[hiddenStates]?.dims[1] ?? 0
      crossCache.reshape(length)
      crossCache.extend({ ...outputs, ...newSource }, length, () => 0)
    }
    return rowsOf(outputs[pickedFrom('logits')] as Tensor)
  }
}

/** The inputs that this graph takes. Some have int32 where most have int64. */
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

function rowsOf(logits: Tensor): Float32Array[] {
  const size = logits.dims.at(-1) ?? 1
  const all = logits.type === 'float16' ? widenFloat16(logits.data) : (logits.data as Float32Array)
  return range(0, all.length / size).map((row) => all.subarray(row * size, (row + 1) * size))
}

/**
 * A prompt's candidates on one copy of its cache. They run as the next tokens of a single sequence,
 * in which each is kept from seeing the others. A step then reads the prompt once, and not once each.
 */
export class Fork<Row> {
  readonly #promptTokens: number
  /** The row that each cached token after the prompt belongs to. */
  readonly #owners: Row[] = []
  #steps = 0

  constructor(
    private readonly batch: Batch,
    public rows: readonly Row[],
  ) {
    this.#promptTokens = batch.cachedTokens
  }

  get cachedTokens(): number {
    return this.batch.cachedTokens
  }

  /** Adds one token to each row, and gives each row's logits. */
  step(runner: ModelRunner, ids: readonly number[]): Promise<Float32Array[]> {
    const { rows } = this
    const [start, owners] = [this.#promptTokens, [...this.#owners]]
    this.#owners.push(...rows)
    const sees = (row: number, column: number): boolean =>
      column < start || owners[column - start] === rows[row]
    const branching = { position: start + this.#steps++, sees }
    return runner.run(this.batch, ids, 'masked', { branching })
  }
}

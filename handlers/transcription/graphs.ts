// Runs Whisper's encoder and decoder, in any of three layouts. Ours has an encoder that gives the
// cross-attention cache. Optimum's gives hidden states, which a merged decoder or a second one turns
// into that cache at the first step.

import { basename } from 'node:path'
import { Float16Array } from '@petamoriken/float16'
import type { HandlerContext, Session } from '../../src/base/core/handler.js'
import {
  elementCount,
  numericArrays,
  type Tensor,
  type TensorInput,
  type TensorMetadata,
} from '../../src/base/core/tensor.js'
import { describeTensor, fixedLength, floatValues, requireSession } from '../shared/loading.js'

type Inputs = Record<string, TensorInput>

export interface AttentionShape {
  readonly heads: number | undefined
  readonly headSize: number | undefined
}

const decoderName = /decoder_(?:model_merged|with_past_model)(?=(_\w+)?\.onnx$)/
const knownInput =
  /^(input_ids|encoder_hidden_states|use_cache_branch|cache_position|past_key_values\.\d+\.(de|en)coder\.(key|value))$/

export async function openGraphs(context: HandlerContext, shape: AttentionShape): Promise<Graphs> {
  const decoder = requireSession(context)
  const name = basename(context.modelFile ?? '')
  if (!decoder.inputNames.some((it) => it.startsWith('past_key_values.'))) {
    throw new Error(
      `${name} is not a decoder with a cache. Serve the folder, or its decoder_model_merged.onnx or decoder_with_past_model.onnx. Optimum exports those with --task automatic-speech-recognition-with-past.`,
    )
  }
  // A variant, such as _int8, has the same suffix on each of its graphs.
  const open = (part: string): Promise<Session> =>
    context.openSession(decoderName.test(name) ? name.replace(decoderName, part) : `${part}.onnx`)
  const encoder = await open('encoder_model')
  const needsFirst =
    encoder.outputNames.includes('last_hidden_state') &&
    !decoder.inputNames.includes('use_cache_branch')
  return new Graphs(encoder, needsFirst ? await open('decoder_model') : decoder, decoder, shape)
}

/** The decoder's state, for rows of tokens that have equal lengths. */
export interface Step {
  /** For each row, those of each token that the step took. */
  logitsAt(row: number, position?: number): Float32Array
  /** Row N of the next step is this one's `parents[N]`, followed by `tokens[N]`. */
  next(parents: readonly number[], tokens: readonly number[]): Promise<Step>
}

/** Starts the decoder with these tokens, on the sound that was encoded. */
export type Start = (tokens: readonly number[]) => Promise<Step>

export class Graphs {
  readonly features: TensorMetadata
  readonly #emptyCache: Inputs

  constructor(
    private readonly encoder: Session,
    private readonly firstDecoder: Session,
    private readonly decoder: Session,
    shape: AttentionShape,
  ) {
    const [features, other] = encoder.inputMetadata
    const inputs = [...firstDecoder.inputMetadata, ...decoder.inputMetadata]
    const unknown = other ?? inputs.find(({ name }) => !knownInput.test(name))
    if (features === undefined || unknown !== undefined) {
      throw new Error(
        `The model has an input that Whisper's graphs lack: ${unknown && describeTensor(unknown)}.`,
      )
    }
    this.features = features
    const cache = firstDecoder.inputMetadata.filter(({ name }) => name.startsWith('past_'))
    this.#emptyCache = Object.fromEntries(cache.map((it) => [it.name, emptyCache(it, shape)]))
  }

  async encode(window: Float32Array, mels: number): Promise<Start> {
    const { name, type } = this.features
    const data = type === 'float16' ? new Uint16Array(new Float16Array(window).buffer) : window
    const dims = [1, mels, window.length / mels]
    const { last_hidden_state, ...present } = await this.encoder.run({
      [name]: { type, data, dims },
    })
    const given = last_hidden_state ? { encoder_hidden_states: last_hidden_state } : asPast(present)
    // Only our own decoder takes one cross-attention cache for all rows.
    const sharesCache = last_hidden_state === undefined

    return async (prompt) => {
      const first = await run(this.firstDecoder, [prompt], 0, { ...this.#emptyCache, ...given })
      const ofSound = { ...given, ...asPast(first, '.encoder.') }
      let repeated = { rows: 1, tensors: ofSound }
      const forRows = (rows: number): Inputs => {
        if (!sharesCache && repeated.rows !== rows)
          repeated = { rows, tensors: takeRows(ofSound, new Array(rows).fill(0)) }
        return repeated.tensors
      }
      const stepOf = (outputs: Record<string, Tensor>, length: number): Step => ({
        logitsAt: logitsIn(outputs.logits),
        next: async (parents, tokens) => {
          const cache = takeRows(asPast(outputs, '.decoder.'), parents)
          const known = { ...forRows(parents.length), ...cache }
          const rows = tokens.map((token) => [token])
          return stepOf(await run(this.decoder, rows, length, known), length + 1)
        },
      })
      return stepOf(first, prompt.length)
    }
  }
}

function run(decoder: Session, rows: readonly (readonly number[])[], past: number, known: Inputs) {
  const positions = (rows[0] ?? []).map((_, at) => past + at)
  const all: Inputs = {
    ...known,
    input_ids: { type: 'int64', data: rows.flat(), dims: [rows.length, positions.length] },
    cache_position: { type: 'int64', data: positions, dims: [positions.length] },
    use_cache_branch: { type: 'bool', data: [past > 0], dims: [1] },
  }
  const inputs = Object.entries(all).filter(([name]) => decoder.inputNames.includes(name))
  const outputs = decoder.outputNames.filter(
    (name) =>
      name === 'logits' || name.includes('.decoder.') || (past === 0 && name.includes('.encoder.')),
  )
  return decoder.run(Object.fromEntries(inputs), outputs)
}

function logitsIn(logits: Tensor | undefined): Step['logitsAt'] {
  const values = floatValues(logits) as Float32Array
  const [, length = 1, size = 0] = logits?.dims ?? []
  return (row, position = length - 1) => {
    const start = (row * length + position) * size
    return values.subarray(start, start + size)
  }
}

function asPast(outputs: Record<string, Tensor>, part = ''): Inputs {
  const cache = Object.entries(outputs).filter(([name]) => name.includes(part))
  return Object.fromEntries(
    cache.map(([name, it]) => [name.replace('present', 'past_key_values'), it]),
  )
}

function takeRows(tensors: Inputs, rows: readonly number[]): Inputs {
  const take = (tensor: TensorInput): TensorInput => {
    const [count, ...rest] = tensor.dims
    if (count === rows.length && rows.every((row, at) => row === at)) return tensor
    const [size, values] = [elementCount(rest), tensor.data as Float32Array]
    const data = allocate(tensor, rows.length * size)
    for (const [at, row] of rows.entries())
      data.set(values.subarray(row * size, (row + 1) * size), at * size)
    return { type: tensor.type, data, dims: [rows.length, ...rest] }
  }
  return Object.fromEntries(Object.entries(tensors).map(([name, it]) => [name, take(it)]))
}

function emptyCache(input: TensorMetadata, given: AttentionShape): TensorInput {
  const heads = fixedLength(input.shape[1]) ?? given.heads
  const headSize = fixedLength(input.shape[3]) ?? given.headSize
  if (heads === undefined || headSize === undefined) {
    throw new Error(
      `Neither the graph nor config.json gives the shape of ${describeTensor(input)}. Add d_model and decoder_attention_heads.`,
    )
  }
  return { type: input.type, data: allocate(input, 0), dims: [1, heads, 0, headSize] }
}

function allocate({ type }: Pick<TensorInput, 'type'>, length: number) {
  return new numericArrays[type === 'float16' ? type : 'float32'](length)
}

// The half that the text handlers share: from a request to the inputs that the model has.
import type { Declaration, HandlerContext, HandlerRequest } from '../../src/core/handler.js'
import type { TensorInput, TensorInputs, TensorMetadata } from '../../src/core/tensor.js'
import { count, type Fields, flag, number, text } from '../../src/formats/fields.js'
import { badRequest } from '../shared/errors.js'
import { pickJsonFields } from '../shared/model-files.js'
import {
  describeTensor,
  fixedLength,
  requireSession,
  requireSingleRows,
} from '../shared/session.js'
import { type Passage, passagesIn } from './input.js'
import { Tokenizer } from './tokenizer.js'

export const encoderSchema = {
  maxLength: count,
  maxTexts: count,
  maxCharacters: count,
  prompt: text,
  truncate: flag,
}

type Role = 'ids' | 'mask' | 'types' | 'positions'

const rolesByName: Readonly<Record<string, Role>> = {
  input_ids: 'ids',
  attention_mask: 'mask',
  input_mask: 'mask',
  token_type_ids: 'types',
  segment_ids: 'types',
  position_ids: 'positions',
}

const sampleTexts = [
  'A good, short text.',
  'This bad one is rather longer, so that the other needs padding when they run together.',
]

export interface Encoder {
  /** Undefined if texts of different lengths must run apart. */
  readonly padding: Declaration['padding']
  /** Whether the model takes one length only, to which every text is already padded. */
  readonly isFixedLength: boolean
  readonly samples: readonly TensorInputs[]
  readonly settings: Readonly<Record<string, unknown>>
  /** One item of one row per text. `given` stands in for the request's texts. */
  encode(
    request: HandlerRequest,
    given?: readonly unknown[],
  ): Promise<TensorInputs | TensorInputs[]>
}

export async function loadEncoder(
  context: HandlerContext,
  options: Fields<typeof encoderSchema> & {
    readonly lowerCase?: boolean
    readonly needsPairs?: boolean
  },
): Promise<Encoder> {
  const { maxTexts = 1024, maxCharacters = 5_000_000, prompt = '', truncate = false } = options
  const { inputMetadata } = requireSession(context)
  const inputs = inputMetadata.map((input) => ({ ...input, role: roleOf(input, inputMetadata) }))
  const tokenizer = new Tokenizer(context.modelDir)
  const model = readModelLimits(context.modelDir)

  const hasMask = inputs.some(({ role }) => role === 'mask')
  const fixed = fixedLength(inputs[0]?.shape[1])
  if (fixed && !hasMask) {
    throw new Error(
      `The model takes exactly ${fixed} tokens and no attention_mask, so a shorter text cannot be padded. Export it with a variable length.`,
    )
  }
  const capacity = Math.min(fixed ?? Infinity, model.positions ?? Infinity)
  const wanted = options.maxLength ?? tokenizer.limit ?? (capacity < Infinity ? capacity : 512)
  const maxLength = Math.min(wanted, capacity)
  if (options.maxLength && options.maxLength > capacity) {
    context.logger.warn(
      `The model takes at most ${capacity} tokens, so texts are cut there and not at ${wanted}.`,
    )
  }
  if (maxLength <= (await tokenizer.pairOverhead())) {
    throw new Error(
      `A maximum length of ${maxLength} leaves no room beside the special tokens. Raise the handler setting "maxLength".`,
    )
  }

  const padValue = (role: Role) => (role === 'ids' ? tokenizer.padId : 0)
  const cased = (value: string) => (options.lowerCase ? value.toLowerCase() : value)

  async function toTensors(
    { text, pair }: Passage,
    cut: { readonly maxLength: number; readonly truncate: boolean },
    notes: Record<string, unknown> = {},
  ): Promise<TensorInputs> {
    // transformers' pipeline drops an empty second text, and sentence-transformers' CrossEncoder does not.
    const isPair = pair !== undefined && (pair !== '' || options.needsPairs)
    const passage = { text: cased(prompt + text), ...(isPair && { pair: cased(pair) }) }
    const { ids, typeIds } = await tokenizer.encode(passage, cut)
    if (ids.length === 0)
      throw badRequest('The text has no tokens, and this model needs at least one.')
    notes.tokens = ids.length
    const valueAt = {
      ids: (index: number) => ids[index] as number,
      mask: () => 1,
      types: (index: number) => (model.hasTypes ? (typeIds[index] ?? 0) : 0),
      positions: (index: number) => model.firstPosition + index,
    }
    const length = fixed ?? ids.length
    const tensors: Record<string, TensorInput> = {}
    for (const { name, type, role } of inputs) {
      const row = new Array<number>(length).fill(padValue(role))
      for (let index = 0; index < ids.length; index++) row[index] = valueAt[role](index)
      tensors[name] = { type, data: type === 'int64' ? toInt64(row) : row, dims: [1, length] }
    }
    return tensors
  }

  // Without a mask, only samples of one length can be joined to check the batching.
  const sampleLength = hasMask ? maxLength : Math.min(maxLength, 6)
  return {
    padding:
      hasMask && !fixed
        ? Object.fromEntries(
            inputs.map(({ name, role }) => [name, { axis: 1, value: padValue(role) }]),
          )
        : undefined,
    isFixedLength: fixed !== undefined,
    samples: await Promise.all(
      sampleTexts.map((text) => toTensors({ text }, { maxLength: sampleLength, truncate: true })),
    ),
    settings: { maxLength, maxTexts, maxCharacters, prompt },
    async encode(request, given) {
      const passages = passagesIn(request, { maxTexts, maxCharacters }, given)
      if (options.needsPairs && [passages].flat().some(({ pair }) => pair === undefined)) {
        throw badRequest(
          'Expected pairs of texts: {"query", "documents"}, {"text", "text_pair"}, or a list of lists of two.',
        )
      }
      const cut = { maxLength, truncate }
      if (!Array.isArray(passages)) return toTensors(passages, cut, request.state)
      // One at a time, since the tokenizer runs on the threads that all the process's file I/O shares.
      const items: TensorInputs[] = []
      for (const passage of passages) items.push(await toTensors(passage, cut))
      return items
    },
  }
}

function roleOf(input: TensorMetadata, all: readonly TensorMetadata[]): Role {
  const role = all.length === 1 ? 'ids' : rolesByName[input.name]
  if (!role || input.type === 'string' || ![0, 2].includes(input.shape.length)) {
    throw new Error(
      `This handler cannot fill the model's input ${describeTensor(input)}. It feeds input_ids, attention_mask, token_type_ids and position_ids, each as [batch, length].`,
    )
  }
  requireSingleRows(input)
  return role
}

function readModelLimits(modelDir: string) {
  const config = pickJsonFields(modelDir, 'config.json', {
    model_type: text,
    max_position_embeddings: number,
    n_positions: number,
    pad_token_id: number,
    type_vocab_size: number,
  })
  // These families number their positions from just after the padding id.
  const isOffset = /roberta|camembert|mpnet|longformer/.test(config.model_type ?? '')
  const firstPosition = isOffset ? (config.pad_token_id ?? 1) + 1 : 0
  const slots = config.max_position_embeddings ?? config.n_positions ?? 0
  return {
    firstPosition,
    positions: slots > 0 ? slots - firstPosition : undefined,
    hasTypes: config.type_vocab_size !== 1,
  }
}

function toInt64(values: readonly number[]): BigInt64Array {
  const data = new BigInt64Array(values.length)
  for (let index = 0; index < data.length; index++) data[index] = BigInt(values[index] as number)
  return data
}

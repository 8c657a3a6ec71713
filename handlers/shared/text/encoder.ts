// What the text handlers share: from a request to the inputs that the model has.

import { isRecord } from '../../../src/base/core/collections.js'
import { badRequest } from '../../../src/base/core/errors.js'
import type { HandlerContext, HandlerRequest } from '../../../src/base/core/handler.js'
import type { TensorInput, TensorInputs, TensorMetadata } from '../../../src/base/core/tensor.js'
import { count, flag, number, text } from '../../../src/base/core/values.js'
import type { Fields } from '../../../src/base/formats/fields.js'
import { preview } from '../../../src/base/formats/messages.js'
import { describeTensor, fixedLength, requireSession, requireSingleRows } from '../loading.js'
import { pickJsonFields } from '../model-files.js'
import { type Item, mapItems, readRequest, requestSchema, type TextInput } from './request.js'
import type { SentenceModel } from './sentence-model.js'
import { type EncodeOptions, type Encoding, Tokenizer } from './tokenizer.js'
import type { TokenizerJson } from './tokenizer-json.js'

export const encoderSchema = {
  maxLength: count,
  maxTexts: count,
  maxCharacters: count,
  prompt: text,
  truncate: flag,
}

const rankingSchema = { ...requestSchema, raw_scores: flag, max_tokens_per_doc: count }

/** What `encode` leaves in a request's state. */
interface EncoderState {
  /** Of a request with one text. */
  tokens?: number
  prompt?: string
  wantsRawScores?: boolean | undefined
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

export type Encoder = Awaited<ReturnType<typeof loadEncoder>>

export async function loadEncoder(
  context: HandlerContext,
  files: SentenceModel,
  options: Fields<typeof encoderSchema> & { readonly needsPairs?: boolean },
) {
  const { maxTexts = 1024, maxCharacters = 5_000_000, truncate = false } = options
  const { prompt = files.prompt ?? '', needsPairs = false } = options
  const { inputMetadata } = requireSession(context)
  const inputs = inputMetadata.map((input) => ({ ...input, role: roleOf(input, inputMetadata) }))
  const tokenizer = new Tokenizer(context.modelDir, files.lowerCase ? addLowercase : undefined)
  const model = readModelLimits(context.modelDir)

  const hasMask = inputs.some(({ role }) => role === 'mask')
  const fixed = fixedLength(inputs[0]?.shape[1])
  if (fixed && !hasMask) {
    throw new Error(
      `The model takes exactly ${fixed} tokens and no attention_mask, so a shorter text cannot be padded. Export it with a variable length.`,
    )
  }
  const capacity = Math.min(fixed ?? Infinity, model.positions ?? Infinity)
  if (options.maxLength && options.maxLength > capacity) {
    throw new Error(
      `The handler setting "maxLength" is ${options.maxLength}, but the model takes at most ${capacity} tokens. Lower it.`,
    )
  }
  const stated = options.maxLength ?? files.maxLength ?? tokenizer.limit
  const maxLength = capacity < Infinity ? Math.min(stated ?? capacity, capacity) : (stated ?? 512)
  if (maxLength <= (await tokenizer.pairOverhead())) {
    throw new Error(
      `A maximum length of ${maxLength} leaves no room beside the special tokens. Raise the handler setting "maxLength".`,
    )
  }

  const padValue = (role: Role) => (role === 'ids' ? tokenizer.padId : 0)

  async function toTensors(
    { text, pair }: TextInput,
    encodeOptions: EncodeOptions & { readonly truncate: boolean },
    state: EncoderState,
  ): Promise<TensorInputs> {
    // transformers' pipeline drops an empty second text, and sentence-transformers' CrossEncoder does not.
    const isPair = pair !== undefined && (pair !== '' || needsPairs)
    const input = { text: (state.prompt ?? prompt) + text, ...(isPair && { pair }) }
    const encoding = await tokenizer.encode(input, encodeOptions)
    state.tokens = encoding.ids.length
    return tensorsOf(encoding)
  }

  function tensorsOf({ ids, typeIds }: Pick<Encoding, 'ids' | 'typeIds'>): TensorInputs {
    if (ids.length === 0)
      throw badRequest('The text has no tokens, and this model needs at least one.')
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

  const truncationOf = (item: Item, requested: Omit<Item, keyof TextInput>) => ({
    truncate: item.truncate ?? requested.truncate ?? truncate,
    side:
      item.truncation_direction ?? requested.truncation_direction ?? files.side ?? tokenizer.side,
  })
  const promptFor = ({ prompt_name }: Fields<typeof requestSchema>): string =>
    prompt_name === undefined ? prompt : promptNamed(prompt_name, files)

  const schema: typeof requestSchema = needsPairs ? rankingSchema : requestSchema
  const readOptions = { schema, takesQuery: needsPairs, maxTexts, maxCharacters }
  const padding = inputs.map(
    ({ name, role }) => [name, { axis: 1, value: padValue(role) }] as const,
  )
  // Without a mask, only samples of one length can be joined to check the batching.
  const sampleLength = hasMask ? maxLength : Math.min(maxLength, 6)
  return {
    tokenizer,
    /** Undefined if texts of different lengths must run apart. */
    padding: hasMask && !fixed ? Object.fromEntries(padding) : undefined,
    /** Whether the model takes one length only, to which every text is already padded. */
    isFixedLength: fixed !== undefined,
    samples: await Promise.all(
      sampleTexts.map((text) =>
        toTensors({ text }, { maxLength: sampleLength, truncate: true }, {}),
      ),
    ),
    settings: { maxLength, maxTexts, maxCharacters, prompt, truncate },
    readOptions,
    tensorsOf,
    /** What the item, the request or the model says to do with a text that is too long. */
    truncationOf,
    promptFor,
    /** One item of one row per text. A handler that has read the request passes what it found. */
    async encode(
      request: HandlerRequest,
      { input, options } = readRequest(request, readOptions),
    ): Promise<TensorInputs | TensorInputs[]> {
      const requested: Fields<typeof rankingSchema> = options
      if (needsPairs && [input].flat().some(({ pair }) => pair === undefined)) {
        throw badRequest(
          'Expected pairs of texts: {"query", "documents"}, {"text", "text_pair"}, or a list of lists of two.',
        )
      }
      const state: EncoderState = request.state
      state.prompt = promptFor(requested)
      state.wantsRawScores = requested.raw_scores
      const encodeOptionsOf = (item: Item) => ({
        maxLength,
        ...truncationOf(item, requested),
        maxPairTokens: requested.max_tokens_per_doc,
      })
      if (!Array.isArray(input)) return toTensors(input, encodeOptionsOf(input), state)
      return mapItems(input, (item) => toTensors(item, encodeOptionsOf(item), { ...state }))
    },
    /** How many tokens come before the text that follows this prompt. */
    async promptLength(text: string): Promise<number> {
      const { ids } = await tokenizer.encodeTruncated({ text }, { maxLength })
      const last = tokenizer.tokenOf(ids.at(-1) ?? -1) ?? ''
      return ids.length - Number(tokenizer.specialTokens.includes(last))
    },
  }
}

function promptNamed(name: string, { prompts }: SentenceModel): string {
  const found = prompts.get(name)
  if (found !== undefined) return found
  const known = [...prompts.keys()].join(', ')
  throw badRequest(
    `prompt_name is ${preview(name)}, but the model has ${known ? `only the prompts ${known}` : 'no prompts'}.`,
  )
}

/** As sentence-transformers applies `do_lower_case`. */
function addLowercase(definition: TokenizerJson): void {
  const { normalizer } = definition
  const steps = isRecord(normalizer) ? [normalizer.normalizers ?? normalizer].flat() : []
  if (steps.some((step) => isRecord(step) && step.type === 'Lowercase')) return
  definition.normalizer = { type: 'Sequence', normalizers: [{ type: 'Lowercase' }, ...steps] }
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

/** For one text, the field `usage` asks how many tokens it took, as OpenAI's routes report. */
export function withUsage({ fields, state }: HandlerRequest, result: unknown): unknown {
  const { tokens } = state
  return tokens !== undefined && fields.usage === 'true' ? { result, tokens } : result
}

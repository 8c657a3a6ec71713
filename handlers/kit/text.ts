import { badRequest } from '../../src/base/core/errors.js'
import type { Declaration, HandlerContext } from '../../src/base/core/handler.js'
import type { TensorInputs } from '../../src/base/core/tensor.js'
import { count } from '../../src/base/core/values.js'
import type { Token } from '../shared/text/tokenizer.js'
import { settingsIn } from './settings.js'

export type { Token }

export interface Tokenizer {
  /** Every token of a text, or of a pair, with its offsets in code points. Nothing is cut. */
  tokenize(
    text: string,
    options?: { readonly pair?: string; readonly addSpecialTokens?: boolean },
  ): Promise<Token[]>
  /** The text of token ids, without the special tokens. */
  decode(ids: Iterable<number | bigint>): string
  idOf(token: string): number | undefined
}

/** Tokenizing takes about 200 bytes for each. */
const defaultMaxCharacters = 1_000_000

/** Loads the tokenizer in `modelDir`. Give it the context, or `{ modelDir }` for another folder. */
export async function loadTokenizer(
  context: Pick<HandlerContext, 'modelDir'> & Partial<Pick<HandlerContext, 'config'>>,
): Promise<Tokenizer> {
  if (typeof context?.modelDir !== 'string')
    throw new Error('loadTokenizer() needs the context, or { modelDir }.')
  const [{ Tokenizer }, { checkText }, { maxCharacters = defaultMaxCharacters }] =
    await Promise.all([
      import('../shared/text/tokenizer.js'),
      import('../shared/text/request.js'),
      settingsIn(context, { maxCharacters: count }),
    ])
  const tokenizer = new Tokenizer(context.modelDir)
  const special = new Set(tokenizer.specialTokens)
  const checked = (text: string): string => checkText(requireText(text), maxCharacters)
  const tokenOf = (id: number | bigint): string => {
    const token = tokenizer.tokenOf(Number(id))
    if (token === undefined) throw new Error(`The tokenizer has no token with the id ${id}.`)
    return token
  }
  return {
    tokenize: async (text, { pair, addSpecialTokens = true } = {}) =>
      tokenizer.tokenize(
        { text: checked(text), ...(pair !== undefined && { pair: checked(pair) }) },
        { addSpecialTokens },
      ),
    decode: (ids) =>
      tokenizer.joinTokens(Array.from(ids, tokenOf).filter((it) => !special.has(it))),
    idOf: (token) => tokenizer.idOf(token),
  }
}

/** It is a `Declaration` too, so `declare` can return it. */
export interface TextProcessor extends Pick<Declaration, 'padding'> {
  /** The model's inputs, as `text_classifier` makes them. A text that is too long gets 400 unless it may be cut. */
  toTensors(
    text: string,
    options?: { readonly pair?: string; readonly truncate?: boolean },
  ): Promise<TensorInputs>
  readonly samples: readonly TensorInputs[]
}

/** Reads the inputs and the length limit from the model's signature, its files and its `model-config.yaml`. */
export async function loadTextProcessor(context: HandlerContext): Promise<TextProcessor> {
  const [{ encoderSchema, loadEncoder }, { readSentenceModel }] = await Promise.all([
    import('../shared/text/encoder.js'),
    import('../shared/text/sentence-model.js'),
  ])
  const gives = context.session?.outputNames.includes('logits') ? 'scores' : 'vectors'
  const files = readSentenceModel(context.modelDir, gives)
  const encoder = await loadEncoder(context, files, await settingsIn(context, encoderSchema))
  const request = { id: '', bytes: Buffer.alloc(0), fields: {}, headers: {}, parents: [] }
  return {
    padding: encoder.padding && {
      ...encoder.padding,
      ...(await perToken(context, encoder.samples)),
    },
    samples: encoder.samples,
    async toTensors(text, { pair, truncate } = {}) {
      const body = { text: requireText(text), text_pair: pair, truncate }
      return (await encoder.encode({ ...request, body, state: {} })) as TensorInputs
    },
  }
}

/** The outputs that have a value for each token, and so must be cut back to a text's own length. */
async function perToken({ session }: HandlerContext, samples: readonly TensorInputs[]) {
  let names = session?.outputNames ?? []
  for (const sample of samples) {
    const outputs = await session?.run(sample)
    const length = Object.values(sample)[0]?.dims[1]
    names = names.filter((name) => outputs?.[name]?.dims[1] === length)
  }
  return Object.fromEntries(names.map((name) => [name, { axis: 1 }]))
}

/** A handler may pass on whatever a client has sent. */
function requireText(text: unknown): string {
  if (typeof text === 'string') return text
  throw badRequest('Expected a text, as a JSON string or a body of the type text/plain.')
}

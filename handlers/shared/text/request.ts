// Finds the texts of a request, and what it asks to have done with them.

import { isRecord } from '../../../src/base/core/collections.js'
import { badRequest } from '../../../src/base/core/errors.js'
import type { HandlerRequest } from '../../../src/base/core/handler.js'
import { ignored, text } from '../../../src/base/core/values.js'
import { decodeUnicode } from '../../../src/base/formats/body.js'
import {
  clientFields,
  serviceOptions,
  truncationFields,
} from '../../../src/base/formats/client-fields.js'
import {
  type Fields,
  only,
  pickFields,
  readFields,
  type Schema,
} from '../../../src/base/formats/fields.js'
import { preview } from '../../../src/base/formats/messages.js'
import { isUnmarkedUtf16, unmarkedUtf16Problem } from '../../../src/base/formats/text-file.js'
import { inputKey, isGiven, type Keyed, parametersIn, payloadOf } from '../request.js'

const names = ['inputs', 'input', 'text', 'data', 'body']

/** What a request to any of the text handlers may hold beside its texts. */
export const requestSchema = {
  ...truncationFields,
  prompt_name: text,
  ...clientFields,
  model: ignored,
  stream: only(false),
  // See `withUsage`.
  usage: ignored,
  options: serviceOptions,
}

const itemSchema = { ...truncationFields, ...clientFields }

/** One input of the model: a text, or a pair of texts that it reads together. */
export interface TextInput {
  readonly text: string
  readonly pair?: string
}

/** An item of a list may have its own truncation options. */
export type Item = TextInput & Fields<typeof truncationFields>

interface ReadOptions<Kinds extends Schema> {
  readonly schema: Kinds
  /** It takes a query, and documents to pair it with. */
  readonly takesQuery: boolean
  /** It takes a `question` and a `context`, which are read as a pair. */
  readonly takesQuestion?: boolean
  readonly maxTexts: number
  /** In one text, counted as UTF-16 units. */
  readonly maxCharacters: number
}

export function readRequest<Kinds extends Schema>(
  request: HandlerRequest,
  { schema, takesQuery, takesQuestion = false, maxTexts, maxCharacters }: ReadOptions<Kinds>,
): { readonly input: Item | Item[]; readonly options: Fields<Kinds> } {
  // A parent's result is for all of its children, so it may hold more than this node needs.
  const isResult = request.parents.length > 0
  const read = isResult ? pickFields : readFields
  const [bodyKey, fieldKey] = takesQuestion ? ['context', 'question'] : ['text', 'text_pair']
  const inputNames = takesQuestion ? [...names, bodyKey] : names
  const fields = isResult ? request.fields : parametersIn(request, inputNames)
  const { [fieldKey]: other, ...rest } = fields
  const { parameters, ...direct } = rest
  const beside = isRecord(parameters) && !isResult ? [direct, parameters] : [rest]
  const payload = payloadOf(request, inputNames)
  const whole =
    isResult || other === undefined ? payload : { [bodyKey]: payload, [fieldKey]: other }
  const { value, others } = unwrap(whole, { takesQuery, takesQuestion, isResult })
  const options = read('The request', merged([...beside, ...others], isResult), schema)
  if (!Array.isArray(value)) return { input: toTextInput(value, maxCharacters), options }
  if (value.length > maxTexts) {
    throw badRequest(
      `The list has ${value.length} texts, and the limit is ${maxTexts}. Split it, or raise the handler setting "maxTexts".`,
    )
  }
  const input = value.map((entry: unknown, position) => {
    const item = unwrap(entry, { takesQuery: false, takesQuestion, isResult })
    const own = item.others.length > 0 ? merged(item.others, isResult) : undefined
    return {
      ...toTextInput(item.value, maxCharacters),
      ...read(`Item ${position}`, own, itemSchema),
    }
  })
  return { input, options }
}

/** Steps into the objects around a text, a pair or a list, and gathers their other keys. */
function unwrap(
  outer: unknown,
  kinds: Readonly<Record<'takesQuery' | 'takesQuestion' | 'isResult', boolean>>,
): { value: unknown; others: Keyed[] } {
  const { takesQuery, takesQuestion, isResult } = kinds
  const others: Keyed[] = []
  const keyIn = (record: Keyed, keys: readonly string[]): string | undefined =>
    isResult ? keys.find((key) => isGiven(record[key])) : inputKey(record, keys)
  let value = outer
  while (isRecord(value)) {
    const record = value
    const take = (...keys: string[]): void => {
      const { parameters, ...rest } = record
      for (const key of keys) delete rest[key]
      others.push(...(isRecord(parameters) ? [rest, parameters] : [{ ...rest, parameters }]))
    }
    if (takesQuery && isGiven(record.query)) {
      const key = keyIn(record, ['documents', 'texts']) ?? 'documents'
      const documents = record[key]
      if (!Array.isArray(documents)) throw badRequest('A "query" needs a list of "documents".')
      take('query', key)
      return { value: documents.map((it) => [record.query, isRecord(it) ? it.text : it]), others }
    }
    if (takesQuestion && isGiven(record.question) && isGiven(record.context)) {
      take('question', 'context')
      return { value: questionPairs(record), others }
    }
    if (isPair(record)) {
      take('text', 'text_pair')
      break
    }
    const key = keyIn(record, names)
    if (key === undefined) break
    take(key)
    value = record[key]
  }
  if (takesQuestion && !isPair(value) && !Array.isArray(value)) {
    throw badRequest(
      `Expected {"question", "context"} or a list of them, as the body or under "inputs", but got ${preview(value)}.`,
    )
  }
  return { value, others }
}

/** Several questions have one context, or one each. */
function questionPairs({ question, context }: Keyed): unknown {
  const contexts = Array.isArray(context) ? context : undefined
  if (contexts && contexts.length !== (Array.isArray(question) && question.length))
    throw badRequest('With a list as "context", "question" must be a list of the same length.')
  if (!Array.isArray(question)) return { text: question, text_pair: context }
  return question.map((it, at) => [it, contexts ? contexts[at] : context])
}

/** One at a time, since the tokenizer runs on the threads that all the process's file I/O shares. */
export async function mapItems<Result>(
  items: readonly Item[],
  map: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = []
  try {
    for (const item of items) results.push(await map(item))
  } catch (error) {
    if (error instanceof Error) error.message = `Item ${results.length}: ${error.message}`
    throw error
  }
  return results
}

/** Between nodes, a parent's value overrides the client's. */
function merged(sources: readonly Keyed[], mayOverride: boolean): Keyed {
  const all = new Map<string, unknown>()
  for (const [key, value] of sources.flatMap(Object.entries)) {
    if (!isGiven(value)) continue
    if (!mayOverride && all.has(key) && String(all.get(key)) !== String(value))
      throw badRequest(`The request gives ${preview(key)} twice, with different values.`)
    all.set(key, value)
  }
  return Object.fromEntries(all)
}

function isPair(value: unknown): value is Record<'text' | 'text_pair', unknown> {
  return isRecord(value) && isGiven(value.text_pair)
}

function toTextInput(value: unknown, maxCharacters: number): TextInput {
  const toText = (given: unknown): string => checkText(decodeInputText(given), maxCharacters)
  if (isPair(value)) return { text: toText(value.text), pair: toText(value.text_pair) }
  if (Array.isArray(value) && value.length === 2) {
    return { text: toText(value[0]), pair: toText(value[1]) }
  }
  return { text: toText(value) }
}

export function checkText(text: string, maxCharacters: number): string {
  if (text.length > maxCharacters) {
    throw badRequest(
      `A text has ${text.length} characters, and the limit is ${maxCharacters}. Split it, or raise the handler setting "maxCharacters".`,
    )
  }
  if (isUnmarkedUtf16(text)) throw badRequest(`The text is ${unmarkedUtf16Problem}`)
  return text
}

export function decodeInputText(value: unknown): string {
  if (typeof value === 'string') return value
  if (!Buffer.isBuffer(value)) {
    throw badRequest(
      `Expected a text or a list of texts, as the body or under "inputs", but got ${preview(value)}.`,
    )
  }
  const text = decodeUnicode(value)
  if (text === undefined)
    throw badRequest(
      'Expected text in UTF-8, but got other bytes. Convert it, or name its charset in a text/plain Content-Type.',
    )
  return text
}

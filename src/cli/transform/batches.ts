// Decides which records share a request, and splits its response into one result for each.
import { isRecord } from '../../base/core/collections.js'
import {
  charsetOf,
  decodeCharacters,
  isLineType,
  mediaTypeOf,
  parsePythonJson,
  startsAsJson,
} from '../../base/formats/body.js'
import {
  csvRecords,
  csvType,
  resultCells,
  toCsvRecord,
  withoutFormulas,
} from '../../base/formats/csv.js'
import { typeOfLines } from '../../base/formats/file-types.js'
import { readUpTo } from '../../base/formats/outgoing-http.js'
import { type Endpoint, payloadOf, type Response } from '../client/endpoint.js'
import { type InputRecord, maxLineBytes, typeOfRecords } from '../client/records.js'
import { RequestError } from '../client/request-error.js'
import { maxConcurrency } from '../flags.js'
import type { InputFile } from './input-files.js'
import type { Sender } from './sender.js'

/** What a SageMaker container says that it takes. */
interface ExecutionParameters {
  readonly concurrency?: number | undefined
  readonly takesBatches?: boolean
  readonly maxBytes?: number | undefined
}

/** The route is optional, so a failure is ignored. A broken server shows in the first request. */
export async function fetchExecutionParameters(endpoint: Endpoint): Promise<ExecutionParameters> {
  const { pathname } = endpoint.url
  const path = pathname.replace(/\/invocations\/?$/, '/execution-parameters')
  if (path === pathname) return {}
  const json: unknown = await endpoint
    .get(path, 10_000, async ({ body }) => JSON.parse(String(await readUpTo(body, 65_536))))
    .catch(() => undefined)
  if (!isRecord(json)) return {}
  const positive = (value: number): number | undefined => (value > 0 ? value : undefined)
  return {
    concurrency: positive(
      Math.min(Math.floor(Number(json.MaxConcurrentTransforms)), maxConcurrency),
    ),
    takesBatches: /^multi_?record$/i.test(String(json.BatchStrategy)),
    maxBytes: positive(Number(json.MaxPayloadInMB) * 1_000_000),
  }
}

/** CSV input gets CSV output, unless `Accept` asks for something else. */
export function wantsCsv(name: string, { headers }: Endpoint): boolean {
  const { accept = '*/*', 'content-type': type = typeOfLines(name, true) } = headers
  return mediaTypeOf(accept.trim() === '*/*' ? type : accept.split(',')[0]) === csvType
}

/** Not as many as fit, since a response can be a thousand times the size of its record. */
const defaultBatchSize = 100
/** SageMaker's default. */
const defaultMaxBytes = 6_000_000

export type Batching = ReturnType<typeof chooseBatching>

export function chooseBatching(
  { name, isCsv = false }: InputFile,
  type: string | undefined,
  { takesBatches, maxBytes = defaultMaxBytes }: ExecutionParameters,
  recordsPerRequest: number | undefined,
) {
  const isOffered = takesBatches && isLineType(type ?? typeOfLines(name, true))
  const maxRecords = recordsPerRequest ?? (isOffered ? defaultBatchSize : 1)
  // A server that takes lines could otherwise read a single one as plain JSON.
  const contentType = type ?? typeOfLines(name, isOffered || maxRecords > 1)
  return { contentType, maxRecords, maxBytes, isCsv }
}

/** A record of output, or why there is none. */
export type RecordResult = string | RequestError

/** Halves a batch that fails, or whose response has the wrong number of lines, down to single records. */
export async function sendBatch(
  records: readonly InputRecord[],
  batching: Batching,
  sender: Sender,
): Promise<RecordResult[]> {
  const ending = batching.maxRecords > 1 ? '\n' : ''
  const body = Buffer.from(records.map(({ bytes }) => bytes + ending).join(''), 'latin1')
  const result = await sender.send({
    payload: payloadOf(body, typeOfRecords(batching.contentType)),
    read: readResponse,
    isDivisible: records.length > 1,
  })
  const isFailed = result instanceof RequestError
  const lines = isFailed ? undefined : splitResponse(result, records.length, batching)
  if (lines !== undefined) return lines
  if (records.length === 1)
    return [
      isFailed
        ? result
        : new RequestError('failed', `The response is over ${maxLineBytes / 1e6} MB.`),
    ]
  const middle = Math.ceil(records.length / 2)
  const halves = [records.slice(0, middle), records.slice(middle)]
  return (await Promise.all(halves.map((half) => sendBatch(half, batching, sender)))).flat()
}

export function errorRecord({ message: error, status }: RequestError, { isCsv }: Batching): string {
  return isCsv ? toCsvRecord(['error', status ?? null, error]) : JSON.stringify({ error, status })
}

async function readResponse({ body, headers }: Response) {
  return { body: await readUpTo(body, maxLineBytes), contentType: headers['content-type'] }
}

/** Undefined unless the response has a result for each of `count` records. */
function splitResponse(
  { body, contentType }: Awaited<ReturnType<typeof readResponse>>,
  count: number,
  batching: Batching,
): string[] | undefined {
  if (body.length >= maxLineBytes) return undefined
  const text = orUndefined(() => decodeCharacters(body, charsetOf(contentType)))
  if (text === undefined) {
    if (count > 1) return undefined
    const b64 = body.toString('base64')
    return [batching.isCsv ? toCsvRecord(['b64', b64]) : JSON.stringify({ b64 })]
  }
  if (batching.isCsv) {
    const type = mediaTypeOf(contentType)
    const isOneCell = type === 'text/plain' && batching.maxRecords === 1
    const records = isOneCell ? undefined : orUndefined(() => toCsv(text, type, count))
    if (records?.length === count) return records
    return count === 1 ? [toCsvRecord([text])] : undefined
  }
  const lines = linesOf(text)
  if (count === 1) return [joinLines(lines)]
  // One indented JSON value may have the right number of lines by chance.
  return lines.length === count && !isJson(text) ? lines : undefined
}

function toCsv(text: string, type: string, count: number): string[] {
  const holdsJson = type.includes('json') || (type !== csvType && startsAsJson(text))
  if (!holdsJson) return csvRecords(text).map(withoutFormulas)
  const values = (count === 1 ? [text] : linesOf(text)).map((json) => parsePythonJson(json))
  // A single score keeps its name, which may be a class.
  return values.map((value) => toCsvRecord(resultCells(value, 1)))
}

/** Makes one line of the response to a single record, whatever its form. */
function joinLines(lines: readonly string[]): string {
  const text = lines.join('\n')
  if (lines.length === 1) return text
  // Not parsed and written again, which would change how its numbers are spelt.
  return isJson(text) ? lines.map((line) => line.trim()).join('') : JSON.stringify(text)
}

function linesOf(text: string): string[] {
  const lines = text.split(/\r\n|\n|\r/)
  if (lines.length > 1 && lines.at(-1) === '') lines.pop()
  return lines
}

function isJson(text: string): boolean {
  return startsAsJson(text) && orUndefined(() => parsePythonJson(text)) !== undefined
}

function orUndefined<Value>(parse: () => Value): Value | undefined {
  try {
    return parse()
  } catch {
    return undefined
  }
}

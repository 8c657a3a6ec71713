// Decides which records share a request, and gets a result for each of them.

import { isRecord } from '../../../base/core/records.js'
import {
  charsetOf,
  decodeCharacters,
  isLineType,
  mediaTypeOf,
  parsePythonJson,
} from '../../../base/formats/body.js'
import {
  csvRecords,
  csvType,
  resultCells,
  toCsvRecord,
  withoutFormulas,
} from '../../../base/formats/csv.js'
import { typeOfLines } from '../../../base/formats/file-types.js'
import { readUpTo } from '../../../base/formats/outgoing-http.js'
import type { Endpoint, Headers, Response } from '../endpoint.js'
import type { Fault } from '../faults.js'
import { type InputRecord, longestLineBytes, typeOfRecords } from '../records.js'
import type { InputFile } from './input-files.js'
import type { Sender } from './sender.js'

export interface Grouping {
  /** Whether the output is CSV. */
  readonly isCsv: boolean
  readonly mostRecords: number
  /** Of the file's records, before their charset is changed. */
  readonly contentType: string | undefined
  readonly mostBytes: number
}

export interface GroupingWishes extends ExecutionParameters {
  readonly recordsPerRequest: number | undefined
}

/** A record of output, or why there is none. */
export type RecordResult = string | Pick<Fault, 'status' | 'message'>

/** Not as many as fit, since an answer can be a thousand times the size of its record. */
const usualGroup = 100
/** SageMaker's default. */
const usualPayloadBytes = 6_000_000

/** CSV is answered in CSV, unless `Accept` asks for something else. */
export function givesCsv(name: string, { accept = '*/*', 'content-type': type }: Headers): boolean {
  const isOpen = accept.trim() === '*/*'
  return mediaTypeOf(isOpen ? (type ?? typeOfLines(name, true)) : accept.split(',')[0]) === csvType
}

export function chooseGrouping(
  { name, isCsv = false }: InputFile,
  contentType: string | undefined,
  { recordsPerRequest, takesGroups, payloadBytes = usualPayloadBytes }: GroupingWishes,
): Grouping {
  const isOffered = takesGroups && isLineType(contentType ?? typeOfLines(name, true))
  const mostRecords = recordsPerRequest ?? (isOffered ? usualGroup : 1)
  return {
    // A server that takes lines may read a lone one otherwise as plain JSON.
    contentType: contentType ?? typeOfLines(name, isOffered || mostRecords > 1),
    mostRecords,
    mostBytes: payloadBytes,
    isCsv,
  }
}

/** Halves a group that fails, or whose answer has the wrong number of lines, down to single records. */
export async function sendGroup(
  records: readonly InputRecord[],
  grouping: Grouping,
  sender: Sender,
): Promise<RecordResult[]> {
  const ending = grouping.mostRecords > 1 ? '\n' : ''
  const body = Buffer.from(records.map(({ bytes }) => bytes + ending).join(''), 'latin1')
  const contentType = typeOfRecords(grouping.contentType)
  const sent = await sender.send({
    payload: { contentType, size: body.length, open: () => body },
    read: async (response: Response) => ({
      body: await readUpTo(response.body, longestLineBytes),
      contentType: response.headers['content-type'],
    }),
    isDivisible: records.length > 1,
  })
  if ('answer' in sent && sent.answer.body.length < longestLineBytes) {
    const lines = toOutputRecords(sent.answer, records.length, grouping)
    if (lines) return lines
  }
  if (records.length === 1) {
    const tooLong = { message: `The answer is over ${longestLineBytes / 1e6} MB.` }
    return ['fault' in sent ? sent.fault : tooLong]
  }
  const middle = Math.ceil(records.length / 2)
  const halves = [records.slice(0, middle), records.slice(middle)]
  return (await Promise.all(halves.map((half) => sendGroup(half, grouping, sender)))).flat()
}

/** What a SageMaker container says that it takes. */
export interface ExecutionParameters {
  readonly concurrency?: number | undefined
  readonly takesGroups?: boolean | undefined
  readonly payloadBytes?: number | undefined
}

const timeoutMs = 10_000
/** As for the flag. Each takes a connection, and memory. */
const mostConcurrency = 1000

/** The route is optional, so a failure means no wishes. A server's trouble shows in the first call. */
export async function askExecutionParameters(endpoint: Endpoint): Promise<ExecutionParameters> {
  const { pathname } = endpoint.url
  const path = pathname.replace(/\/invocations\/?$/, '/execution-parameters')
  if (path === pathname) return {}
  try {
    const response = await endpoint.get(path, timeoutMs)
    const said: unknown = JSON.parse((await readUpTo(response.body, 65_536)).toString())
    if (response.statusCode !== 200 || !isRecord(said)) return {}
    const megabytes = positive(said.MaxPayloadInMB)
    return {
      concurrency: positive(
        Math.min(Math.floor(Number(said.MaxConcurrentTransforms)), mostConcurrency),
      ),
      takesGroups: /^multi_?record$/i.test(String(said.BatchStrategy)),
      payloadBytes: megabytes && megabytes * 1_000_000,
    }
  } catch {
    return {}
  }
}

function positive(value: unknown): number | undefined {
  return Number(value) > 0 ? Number(value) : undefined
}

// Makes an answer into exactly one record of output for each record of input.

interface Answer {
  readonly body: Buffer
  readonly contentType: string | string[] | undefined
}

/** Undefined unless the answer has one for each of `count` records. */
function toOutputRecords(answer: Answer, count: number, form: Grouping): string[] | undefined {
  const text = textOf(answer)
  if (text === undefined) {
    const b64 = answer.body.toString('base64')
    if (count > 1) return undefined
    return [form.isCsv ? toCsvRecord(['b64', b64]) : JSON.stringify({ b64 })]
  }
  const type = mediaTypeOf(answer.contentType)
  if (form.isCsv) return toCsv(text, type, count, form)
  if (count === 1) return [toOneLine(text)]
  const lines = linesOf(text)
  // One indented JSON value may have the right number of lines by chance.
  return lines.length === count && !isJson(text) ? lines : undefined
}

export function failureRecord(error: string, status: number | undefined, form: Grouping): string {
  return form.isCsv
    ? toCsvRecord(['error', status ?? null, error])
    : JSON.stringify({ error, status })
}

function textOf({ body, contentType }: Answer): string | undefined {
  try {
    return decodeCharacters(body, charsetOf(contentType))
  } catch {
    return undefined
  }
}

function toCsv(text: string, type: string, count: number, form: Grouping): string[] | undefined {
  const whole = (): string[] | undefined => (count === 1 ? [toCsvRecord([text])] : undefined)
  if (type === 'text/plain' && form.mostRecords === 1) return whole()
  // A lone score keeps its name, which may be a class.
  const row = (value: unknown): string => toCsvRecord(resultCells(value, 1))
  try {
    const holdsJson = type.includes('json') || (type !== csvType && /^\s*[[{]/.test(text))
    const records = holdsJson
      ? (count === 1 ? [text] : linesOf(text)).map((json) => row(parsePythonJson(json)))
      : csvRecords(text).map(withoutFormulas)
    return records.length === count ? records : whole()
  } catch {
    return whole()
  }
}

/** The answer to a single record, whatever its form. */
function toOneLine(answer: string): string {
  const lines = linesOf(answer)
  if (lines.length === 1) return lines.join('')
  const text = lines.join('\n')
  // Not parsed and written again, which would change how its numbers are spelt.
  return isJson(text) ? lines.map((line) => line.trim()).join('') : JSON.stringify(text)
}

function linesOf(answer: string): string[] {
  const lines = answer.split(/\r\n|\n|\r/)
  if (lines.length > 1 && lines.at(-1) === '') lines.pop()
  return lines
}

function isJson(text: string): boolean {
  if (!/^\s*[[{]/.test(text)) return false
  try {
    parsePythonJson(text)
    return true
  } catch {
    return false
  }
}

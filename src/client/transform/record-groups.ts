// Decides which records share a request, and gets a result for each of them.

import { isLineType, typeOfLines } from '../../formats/content-types.js'
import { csvType } from '../../formats/csv.js'
import { mediaTypeOf } from '../../formats/forms.js'
import { type Headers, type Response, readUpTo } from '../endpoint.js'
import type { Fault } from '../faults.js'
import { type InputRecord, longestLineBytes, typeOfRecords } from '../records.js'
import { type OutputForm, toOutputRecords } from './answer-lines.js'
import type { ExecutionParameters } from './execution-parameters.js'
import type { InputFile } from './input-files.js'
import type { Sender } from './sender.js'

export interface Grouping extends OutputForm {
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
  const sent = await sender.send({
    payload: {
      contentType: typeOfRecords(grouping.contentType),
      size: body.length,
      open: () => body,
    },
    read: async (response: Response) => ({
      body: await readUpTo(response, longestLineBytes),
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

// Decides which records share a request, and gets a result for each of them.

import { isLineType, typeOfLines } from '../../formats/content-types.js'
import { type Response, readUpTo } from '../endpoint.js'
import type { Fault } from '../faults.js'
import { type InputRecord, longestLineBytes } from '../records.js'
import { toLinePerRecord } from './answer-lines.js'
import type { ExecutionParameters } from './execution-parameters.js'
import type { Sender } from './sender.js'

export interface Grouping {
  readonly contentType: string | undefined
  readonly mostRecords: number
  readonly mostBytes: number
}

export interface GroupingWishes extends ExecutionParameters {
  readonly recordsPerRequest: number | undefined
}

/** A line of output, or why there is none. */
export type RecordResult = string | Pick<Fault, 'status' | 'message'>

/** Not as many as fit, since an answer can be a thousand times the size of its record. */
const usualGroup = 100
/** SageMaker's default. */
const usualPayloadBytes = 6_000_000

export function chooseGrouping(
  name: string,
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
    payload: { contentType: grouping.contentType, size: body.length, open: () => body },
    read: (response: Response) => readUpTo(response, longestLineBytes),
    isDivisible: records.length > 1,
  })
  if ('answer' in sent && sent.answer.length < longestLineBytes) {
    const lines = toLinePerRecord(sent.answer, records.length)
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

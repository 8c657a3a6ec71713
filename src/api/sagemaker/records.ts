// A body of several records, and its response with a record for each.
import { badRequest, throwIf } from '../../base/core/errors.js'
import type { Headers, Payload } from '../../base/core/inference.js'
import type { Reservation } from '../../base/core/request-memory.js'
import type { Servable } from '../../base/core/servable.js'
import {
  decodeTextBody,
  isLineType,
  jsonType,
  mediaTypeOf,
  parsePythonJson,
  textOf,
  toJsonText,
} from '../../base/formats/body.js'
import {
  csvRecords,
  csvType,
  resultCells,
  toCsvRecord,
  withoutFormulas,
} from '../../base/formats/csv.js'
import type { ItemList } from '../../serving/list-requests.js'

export function holdsRecords({ 'content-type': contentType }: Headers): boolean {
  return isLineType(mediaTypeOf(contentType))
}

const [lineFeed, carriageReturn] = Buffer.from('\n\r')
const bytesPerLine = 96

/** Splitting takes memory only for a moment. The list then reserves what it keeps. */
export function requireRoomToSplit(body: Buffer, reservation: Reservation): void {
  let bytes = body.length
  for (let at = 0; at < body.length; at++) {
    const byte = body[at]
    if (byte === lineFeed || (byte === carriageReturn && body[at + 1] !== lineFeed))
      bytes += bytesPerLine
  }
  throwIf(reservation.reserveParsed(bytes))
  reservation.release('body', bytes)
}

/** `accept` stands in for a missing `Accept`. Without `splits`, the whole body is one record. */
export function recordsIn(
  body: Buffer,
  headers: Headers,
  { first }: Servable,
  { splits, accept }: { readonly splits: boolean; readonly accept: string | undefined },
): ItemList {
  const type = mediaTypeOf(headers['content-type'])
  const text = decodeTextBody(body, headers['content-type'])
  const records = (splits ? split(text, type) : [text]).filter((it) => it.trim() !== '')
  if (records.length === 0) throw badRequest('The body has no records.')
  // To a handler that does not take tensors, a line of JSON is just JSON.
  const contentType =
    type === csvType || first.builtInHandler?.input === 'tensors' || !splits ? type : jsonType
  const responseType = chooseType(headers.accept) ?? chooseType(accept) ?? type
  const isClassifier = first.builtInHandler?.output === 'classes'
  const lines = new Array<string>(records.length)
  return {
    count: records.length,
    nameAt: (position) => `Record ${position + 1}`,
    itemAt: (position) => ({ contentType, body: Buffer.from(records[position] ?? '') }),
    keep(position, payload) {
      lines[position] =
        responseType === csvType ? toCsv(payload, isClassifier) : toJsonLine(payload)
    },
    join: () => ({
      contentType: responseType,
      data: responseType === jsonType ? `[${lines.join(',')}]` : `${lines.join('\n')}\n`,
    }),
  }
}

function split(text: string, type: string): string[] {
  return type === csvType ? csvRecords(text) : text.split(/\r\n?|\n/)
}

/** The type that `accept` likes best, of those that hold records. */
function chooseType(accept: Headers[string]): string | undefined {
  const accepted = String(accept)
    .split(',')
    .map((it) => ({ type: mediaTypeOf(it), weight: Number(/;\s*q=([\d.]+)/i.exec(it)?.[1] ?? 1) }))
    .filter(({ type, weight }) => weight > 0 && (type === jsonType || isLineType(type)))
  return accepted.sort((a, b) => b.weight - a.weight)[0]?.type
}

/** In JSON, a line can end only between tokens. */
function toJsonLine(payload: Payload): string {
  return toJsonText(payload)
    .trim()
    .replace(/[\r\n]\s*/g, '')
}

/** A text is one cell, unless its Python handler calls it CSV. A lone class needs its label too. */
function toCsv(payload: Payload, isClassifier: boolean): string {
  const isCsv = Object.entries(payload.head?.headers ?? {}).some(
    ([name, value]) => name.toLowerCase() === 'content-type' && mediaTypeOf(value) === csvType,
  )
  if (isCsv) return csvRecords(textOf(payload)).map(withoutFormulas).join('\n') || '""'
  return toCsvRecord(resultCells(parsePythonJson(toJsonText(payload)), isClassifier ? 1 : 2))
}

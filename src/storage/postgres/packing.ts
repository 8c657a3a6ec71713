// A value that holds bytes, as one blob: the length of its JSON, the JSON, and then the bytes.
import { isRecord } from '../../base/core/records.js'

export function pack(value: unknown): Buffer {
  const blobs: Uint8Array[] = []
  let length = 0
  // By the time that a replacer is given a Buffer, it has been turned into a list of numbers.
  const withPlaces = (it: unknown): unknown => {
    if (Array.isArray(it)) return it.map(withPlaces)
    if (isRecord(it))
      return Object.fromEntries(Object.entries(it).map(([key, child]) => [key, withPlaces(child)]))
    if (!(it instanceof Uint8Array)) return it
    blobs.push(it)
    length += it.length
    return { bytesEnd: length, bytesLength: it.length }
  }
  const json = Buffer.from(JSON.stringify(withPlaces(value)))
  const head = Buffer.alloc(4)
  head.writeUInt32BE(json.length)
  return Buffer.concat([head, json, ...blobs])
}

export function unpack<Value>(packed: Buffer): Value {
  const start = 4 + packed.readUInt32BE()
  return JSON.parse(packed.toString('utf8', 4, start), (_, it: unknown) => {
    if (!isRecord(it) || typeof it.bytesEnd !== 'number') return it
    return packed.subarray(start + it.bytesEnd - Number(it.bytesLength), start + it.bytesEnd)
  })
}

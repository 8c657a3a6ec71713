import type { Messages } from './service.js'

const [varint, fixed64, delimited] = [0, 1, 2]
/** A view of bytes, a message, or a 64-bit integer with the BigInt that it becomes. */
const objectBytes = 128
const numberBytes = 16

/** About what a message's values take once decoded. It stops counting past `maxBytes`. */
export function decodedBytes(
  messages: Messages,
  type: string,
  message: Uint8Array,
  maxBytes: number,
): number {
  const fields = Object.values(messages[type] ?? {})
  let at = 0
  const readVarint = (): number => {
    let value = 0
    for (let scale = 1; ; scale *= 128) {
      const byte = message[at++] ?? 0
      value += (byte & 127) * scale
      if (byte < 128) return value
    }
  }
  let bytes = 0
  while (at < message.length && bytes <= maxBytes) {
    const tag = readVarint()
    const wireType = tag & 7
    bytes += objectBytes
    if (wireType === varint) readVarint()
    else if (wireType !== delimited) at += wireType === fixed64 ? 8 : 4
    else {
      const length = readVarint()
      const value = message.subarray(at, at + length)
      const field = fields.find(({ id }) => id === tag >>> 3)
      at += length
      if (field === undefined || field.keyType !== undefined) continue
      bytes +=
        field.type in messages
          ? decodedBytes(messages, field.type, value, maxBytes)
          : packedBytes(field.type, value)
    }
  }
  return bytes
}

function packedBytes(type: string, packed: Uint8Array): number {
  if (type === 'bytes' || type === 'string') return packed.length
  if (type === 'float' || type === 'double') return (packed.length / 4) * numberBytes
  let count = 0
  for (let at = 0; at < packed.length; at++) if ((packed[at] ?? 0) < 128) count++
  return count * (type.endsWith('64') ? objectBytes : numberBytes)
}

// Just enough of protobuf to edit a graph without copying its weights.

/** A length-delimited field, as a view of the message's bytes. */
export interface Field {
  readonly number: number
  /** The byte that holds the tag, if the number is below 16. */
  readonly tag: Buffer
  readonly bytes: Buffer
}

const wireType = { varint: 0, fixed64: 1, delimited: 2 }

export function fieldsOf(message: Buffer): Field[] {
  const fields: Field[] = []
  let position = 0
  const varint = (): number => {
    for (let [value, scale] = [0, 1]; ; scale *= 128) {
      const byte = message.readUInt8(position++)
      value += (byte & 0x7f) * scale
      if (byte < 0x80) return value
    }
  }
  while (position < message.length) {
    const tag = message.subarray(position, position + 1)
    const key = varint()
    const type = key % 8
    if (type === wireType.varint) {
      varint()
    } else if (type === wireType.delimited) {
      const length = varint()
      const bytes = message.subarray(position, position + length)
      fields.push({ number: Math.floor(key / 8), tag, bytes })
      position += length
    } else {
      position += type === wireType.fixed64 ? 8 : 4
    }
  }
  return fields
}

export function textsIn(message: Buffer, number: number): string[] {
  return fieldsOf(message).flatMap((it) => (it.number === number ? [it.bytes.toString()] : []))
}

/** Gives a field another number, in place. Both must be below 16. */
export function renumber({ tag }: Field, number: number): void {
  tag.writeUInt8(number * 8 + wireType.delimited)
}

export function numberField(number: number, value: number): Buffer {
  return Buffer.from([...varintOf(number * 8), ...varintOf(value)])
}

export function bytesField(number: number, ...parts: readonly (Buffer | string)[]): Buffer {
  const bytes = Buffer.concat(parts.map((it) => (typeof it === 'string' ? Buffer.from(it) : it)))
  const head = [...varintOf(number * 8 + wireType.delimited), ...varintOf(bytes.length)]
  return Buffer.concat([Buffer.from(head), bytes])
}

function varintOf(value: number): number[] {
  return value < 128 ? [value] : [(value % 128) + 128, ...varintOf(Math.floor(value / 128))]
}

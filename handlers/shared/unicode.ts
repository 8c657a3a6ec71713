/** Decodes UTF-8, or UTF-16 that has a byte order mark. Undefined if the bytes are neither. */
export function unicodeText(bytes: Buffer): string | undefined {
  const mark = bytes.toString('hex', 0, 2)
  const encoding = mark === 'fffe' ? 'utf-16le' : mark === 'feff' ? 'utf-16be' : 'utf-8'
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes)
  } catch {
    return undefined
  }
}

export const unmarkedUtf16Fault = 'UTF-16 with no byte order mark, or UTF-32. Use UTF-8.'

/** Such text passes for UTF-8, with a NUL beside each letter. */
export function isUnmarkedUtf16(text: string): boolean {
  return /^(?:(?:[^\0]\0){2}|(?:\0[^\0]){2})/.test(text.slice(0, 4))
}

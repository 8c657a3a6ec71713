// A file as clients send it: its bytes, their base64, or a data: URL.
import { badRequest } from '../../src/base/core/errors.js'
import type { HandlerRequest } from '../../src/base/core/handler.js'
import { decodeUnicode, urlEncodedType } from '../../src/base/formats/body.js'
import { isLfsPointer, lfsPointerProblem } from '../../src/base/formats/text-file.js'
import { mediaTypeIn } from './request.js'

/** Undefined unless `isOfKind` knows the bytes. `noun` names the file in an error. */
export function fileIn(
  value: unknown,
  request: HandlerRequest,
  noun: string,
  isOfKind: (bytes: Buffer) => boolean,
): Buffer | undefined {
  // A small file can pass for text.
  const raw = typeof value === 'string' ? Buffer.from(value) : value
  if (Buffer.isBuffer(raw) && isOfKind(raw)) return raw
  const text = Buffer.isBuffer(value) ? decodeUnicode(value) : value
  if (typeof text !== 'string') return undefined
  if (isLfsPointer(text)) throw badRequest(`The ${noun} is ${lfsPointerProblem}`)
  // Form decoding turns the plus signs of unescaped base64 into spaces.
  const digits = mediaTypeIn(request) === urlEncodedType ? text.replaceAll(' ', '+') : text
  const bytes = Buffer.from(digits.trimStart().replace(/^data:[^,]*,/, ''), 'base64')
  return isOfKind(bytes) ? bytes : undefined
}

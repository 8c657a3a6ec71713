import { promisify } from 'node:util'
import { messageOf, ServeError, systemCodeOf } from '../../core/errors.js'
import { badRequest } from '../../formats/bad-request.js'

/** Off the HTTP thread, and never to more than `mostBytes`. */
export async function decompress(
  body: Buffer,
  encoding: string,
  mostBytes: number,
): Promise<Buffer> {
  const name = encoding.trim().toLowerCase()
  if (name === 'identity' || name === '') return body
  if (name !== 'gzip' && name !== 'deflate')
    throw badRequest('Content-Encoding must be gzip or deflate.')
  const { unzip } = await import('node:zlib')
  return promisify(unzip)(body, { maxOutputLength: mostBytes }).catch((error: unknown) => {
    if (systemCodeOf(error) !== 'ERR_BUFFER_TOO_LARGE')
      throw badRequest(`The body is not valid ${name}: ${messageOf(error)}.`)
    const message = `Decompressed, the request is larger than max_request_size (${mostBytes} bytes).`
    throw new ServeError('REQUEST_TOO_LARGE', message)
  })
}

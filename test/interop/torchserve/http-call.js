// One HTTP call, on node:http, since fetch hides the reason phrase's absence and adds headers.
import { Agent, request } from 'node:http'
import { readBody } from './body.js'

/**
 * Resolves with the status, phrase, headers and body. `line` is `METHOD PATH`. `body` is sent with
 * no content type unless `type` gives one.
 */
export function httpCall(origin, line, { json, body, type, headers, exact, signal }) {
  const [method, path] = line.split(' ')
  const payload = json === undefined ? body : JSON.stringify(json)
  const contentType = type ?? (json === undefined ? undefined : 'application/json')
  const agent = new Agent({ keepAlive: true })
  const sent = request(origin, {
    agent,
    signal,
    method,
    path,
    headers: {
      ...(contentType && { 'Content-Type': contentType }),
      ...(payload !== undefined && { 'Content-Length': Buffer.byteLength(payload) }),
      ...headers,
    },
  })
  return new Promise((resolve) => {
    let responded = false
    sent.on(
      'error',
      () => responded || resolve({ failure: signal.aborted ? 'no answer' : 'closed' }),
    )
    sent.on('response', (response) => {
      responded = true
      const chunks = []
      response.on('data', (chunk) => chunks.push(chunk))
      response.on('close', () => {
        // The length follows from the body, whose spacing may differ.
        const { 'content-length': _, ...rest } = response.headers
        resolve({
          status: response.statusCode,
          phrase: response.statusMessage,
          headers: rest,
          ...readBody(Buffer.concat(chunks), exact),
          ...(!response.complete && { failure: 'cut short' }),
        })
      })
    })
    sent.end(payload)
  }).finally(() => agent.destroy())
}

/** The options of a multipart call, for parts `{ name, filename, type, content }`. */
export function multipart(...parts) {
  const pieces = parts.flatMap(({ name, filename, type, content }) => [
    `--edge\r\nContent-Disposition: form-data; name="${name}"`,
    filename ? `; filename="${filename}"` : '',
    type ? `\r\nContent-Type: ${type}` : '',
    '\r\n\r\n',
    content,
    '\r\n',
  ])
  return {
    type: 'multipart/form-data; boundary=edge',
    body: Buffer.concat([...pieces, '--edge--\r\n'].map((piece) => Buffer.from(piece))),
  }
}

import { readFile } from 'node:fs/promises'
import { systemClock } from '../../../base/core/clock.js'
import { messageOf, ServeError } from '../../../base/core/errors.js'
import { typeOfFile, typeOfLines } from '../../../base/formats/file-types.js'
import { measure, type Send } from '../../../base/measure/closed-loop.js'
import { type Curve, curveOf, type Level, levelOf } from '../../../base/measure/curve.js'
import { Endpoint, type Headers, type Payload } from '../endpoint.js'
import { describeFault, type Fault, faultOfConnection, faultOfResponse } from '../faults.js'
import { readRecords, typeOfRecords } from '../records.js'

export interface ProfileRequest {
  readonly url: URL
  readonly headers: Headers
  readonly input: string
  readonly split: 'none' | 'line'
  readonly concurrency: readonly number[]
  /** At each level. */
  readonly requests: number
  readonly warmUp: number
  readonly latencyBudget?: number | undefined
}

export async function profile(
  request: ProfileRequest,
  onProgress: (text: string) => void,
): Promise<Curve & { readonly firstFailure: string | undefined }> {
  const { url, headers, requests, warmUp } = request
  const payloads = await readPayloads(request).catch((error: unknown) => {
    throw new ServeError('USAGE', `Cannot read ${request.input}: ${messageOf(error)}`)
  })
  const endpoint = new Endpoint(url, headers)
  const send = sender(endpoint, payloads)
  const levels: Level[] = []
  let firstFailure: string | undefined
  try {
    if (warmUp > 0) await measure(send, { concurrency: 1, requests: warmUp }, systemClock)
    for (const concurrency of request.concurrency) {
      const measured = await measure(send, { concurrency, requests }, systemClock, (answered) =>
        onProgress(`Concurrency ${concurrency}: ${answered} of ${requests} requests`),
      )
      firstFailure ??= measured.firstFailure
      levels.push(levelOf(concurrency, measured))
    }
  } finally {
    await endpoint.close()
  }
  return { ...curveOf(levels, request.latencyBudget), firstFailure }
}

async function readPayloads(request: ProfileRequest): Promise<Payload[]> {
  const { input, split, headers, requests } = request
  const bodies = split === 'line' ? [] : [await readFile(input)]
  const type =
    headers['content-type'] ?? (split === 'line' ? typeOfLines(input, false) : typeOfFile(input))
  for await (const records of split === 'line' ? readRecords(input, type) : []) {
    for (const { bytes } of records) bodies.push(Buffer.from(bytes, 'latin1'))
    if (bodies.length >= requests) break
  }
  if (bodies.length === 0) throw new Error('It has no lines.')
  const contentType = split === 'line' ? typeOfRecords(type) : type
  return bodies.map((body) => ({ contentType, size: body.length, open: () => body }))
}

/** The time of a request runs to the last byte of its answer. */
function sender(endpoint: Endpoint, payloads: readonly Payload[]): Send {
  let hasAnswered = false
  const call = async (payload: Payload): Promise<Fault | undefined> => {
    const response = await endpoint.post(payload)
    hasAnswered = true
    if (response.statusCode >= 300) return faultOfResponse(response)
    for await (const _ of response.body);
    return undefined
  }
  return async (index) => {
    const fault = await call(payloads[index % payloads.length] as Payload).catch(faultOfConnection)
    if (fault === undefined) return undefined
    if (hasAnswered || fault.kind === 'broken')
      return [describeFault(fault), fault.advice].join(' ').trim()
    const message = `Cannot reach ${endpoint.name}: ${describeFault(fault)}`
    throw new ServeError('CALL_FAILED', message, fault.advice)
  }
}

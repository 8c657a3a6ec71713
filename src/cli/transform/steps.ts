// Turns input files into requests that overlap, and writes their results in the input's order.
import { accessSync, constants, createReadStream, statSync } from 'node:fs'
import { messageOf } from '../../base/core/errors.js'
import { typeOfFile } from '../../base/formats/file-types.js'
import type { Response } from '../client/endpoint.js'
import { type InputRecord, readRecords } from '../client/records.js'
import { RequestError } from '../client/request-error.js'
import { type Batching, errorRecord, type RecordResult, sendBatch } from './batches.js'
import type { InputFile } from './input-files.js'
import type { FailedRecord, OutputFolder } from './output-folder.js'
import type { Progress } from './progress.js'
import type { Sender } from './sender.js'

/** Work that has begun. */
export interface Step {
  /** What it holds in memory until it is committed. */
  readonly bytes: number
  /** Resolves with the function that commits its result. */
  readonly ready: Promise<() => void>
}

interface Run {
  readonly sender: Sender
  readonly output: OutputFolder
  readonly progress: Progress
  readonly signal: AbortSignal
}

/** Room for the others to go on while one request is slow. */
const stepsPerSlot = 8
/** Large steps get less of that room: what waits long is slow to be collected as garbage. */
const spareBytes = 500_000

/** Starts steps only as fast as they end, which bounds memory, and commits them in order. */
export async function commitInOrder(
  steps: AsyncIterable<Step>,
  concurrency: number,
): Promise<void> {
  const window: Step[] = []
  let bytes = 0
  for await (const step of steps) {
    // Its failure is thrown when its turn comes.
    step.ready.catch(() => {})
    window.push(step)
    bytes += step.bytes
    while (window.length >= concurrency * (bytes > spareBytes ? 2 : stepsPerSlot)) {
      const oldest = window.shift() as Step
      bytes -= oldest.bytes
      await oldest.ready.then((commit) => commit())
    }
  }
  for (const { ready } of window) await ready.then((commit) => commit())
}

/** Sends a file as one request. Both it and its response stream, so either may be of any size. */
export function wholeFileStep(file: InputFile, type: string | undefined, run: Run): Step {
  const { sender, output, progress } = run
  let size: number
  try {
    // Later, a failure to read it would look like a failure of the connection.
    accessSync(file.path, constants.R_OK)
    size = statSync(file.path).size
  } catch (error) {
    return commitOnly(() => failFile(file, { error: messageOf(error) }, file.size, run))
  }
  const contentType = type ?? typeOfFile(file.name)
  const payload = { contentType, size, open: () => createReadStream(file.path) }
  const read = async ({ body }: Response): Promise<void> => {
    output.begin(file)
    for await (const chunk of body as AsyncIterable<Buffer>) output.append(file, chunk)
    // Files do not wait for each other, so that an interruption loses no response.
    output.finish(file, 1)
  }
  const ready = sender.send({ payload, read }).then((result) => (): void => {
    if (result instanceof RequestError)
      failFile(file, { status: result.status, error: result.message }, file.size, run)
    else progress.add(1, file.size)
  })
  return { bytes: 0, ready }
}

/** Sends the records after the first `kept`, and writes one record of output for each. */
export async function* splitFileSteps(
  file: InputFile,
  batching: Batching,
  kept: number,
  run: Run,
): AsyncGenerator<Step> {
  const { sender, output, progress, signal } = run
  let [written, toSkip, position] = [kept, kept, 0]
  /** Returns how many more bytes of the input are done. */
  const advanceTo = (next: number): number => {
    const bytes = next - position
    position = next
    return bytes
  }
  const write = (records: readonly InputRecord[], results: readonly RecordResult[]): void => {
    const failures: FailedRecord[] = []
    const lines = results.map((result, index) => {
      if (typeof result === 'string') return result
      const place = { record: written + index + 1, line: records[index]?.line }
      failures.push({ file: file.name, ...place, status: result.status, error: result.message })
      return errorRecord(result, batching)
    })
    if (written === 0) output.begin(file)
    if (failures.length > 0) output.report(failures)
    output.append(file, `${lines.join('\n')}\n`)
    written += lines.length
    progress.add(lines.length, advanceTo(records.at(-1)?.position ?? 0), failures)
  }

  let batch: InputRecord[] = []
  let bytes = 0
  const flush = (): Step => {
    const records = batch
    const ready = sendBatch(records, batching, sender).then((all) => () => write(records, all))
    const step = { bytes, ready }
    batch = []
    bytes = 0
    return step
  }
  try {
    for await (const records of readRecords(file.path, batching.contentType)) {
      signal.throwIfAborted()
      for (const record of records) {
        if (toSkip-- > 0) {
          progress.skip(advanceTo(record.position))
          continue
        }
        const size = record.bytes.length + 1
        const isFull = batch.length === batching.maxRecords || bytes + size > batching.maxBytes
        if (isFull && batch.length > 0) yield flush()
        batch.push(record)
        bytes += size
      }
    }
  } catch (error) {
    signal.throwIfAborted()
    // This file cannot be read to its end, but the others still may.
    yield commitOnly(() => failFile(file, { error: messageOf(error) }, advanceTo(file.size), run))
    return
  }
  if (batch.length > 0) yield flush()
  yield commitOnly(() => {
    if (written === 0) output.begin(file)
    output.finish(file, written)
    progress.add(0, advanceTo(file.size))
  })
}

function failFile(
  file: InputFile,
  cause: Omit<FailedRecord, 'file'>,
  bytes: number,
  run: Run,
): void {
  const failures = [{ file: file.name, ...cause }]
  run.output.discard(file)
  run.output.report(failures)
  run.progress.add(1, bytes, failures)
}

function commitOnly(commit: () => void): Step {
  return { bytes: 0, ready: Promise.resolve(commit) }
}

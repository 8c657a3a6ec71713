// One run of `ortserve transform`: lock the output, resume, send what is left, and report.
import { existsSync } from 'node:fs'
import { rm } from 'node:fs/promises'
import { sum } from '../../base/core/collections.js'
import { explain, ServeError } from '../../base/core/errors.js'
import { Endpoint } from '../client/endpoint.js'
import { counted } from '../status-line.js'
import { chooseBatching, fetchExecutionParameters, wantsCsv } from './batches.js'
import { resume } from './checkpoint.js'
import type { TransformFlags } from './command.js'
import { type InputFile, listInputFiles } from './input-files.js'
import { lockOutput, OutputFolder } from './output-folder.js'
import { OutputPaths } from './output-paths.js'
import { Progress } from './progress.js'
import { Sender } from './sender.js'
import { commitInOrder, type Step, splitFileSteps, wholeFileStep } from './steps.js'

const defaultConcurrency = 4

/** Rejects if it stopped early, or if any record failed. */
export async function transform(
  address: string,
  flags: TransformFlags,
  signal: AbortSignal,
): Promise<void> {
  const endpoint = new Endpoint(address, flags)
  const isSplit = flags.split === 'line'
  const files = (await listInputFiles(flags.input, flags.output)).map((file) => ({
    ...file,
    isCsv: isSplit && wantsCsv(file.name, endpoint),
  }))
  const paths = new OutputPaths(flags.output)
  const lock = await lockOutput(paths)
  const progress = await sendFiles(files, endpoint, paths, flags, signal).finally(async () => {
    await endpoint.close()
    await lock.release()
    if (!existsSync(paths.checkpoint)) await rm(paths.state, { recursive: true, force: true })
  })

  const all = counted(progress.records, isSplit ? 'record' : 'file')
  if (progress.failed > 0) {
    const message = `${progress.failed.toLocaleString('en')} of ${all} failed; see ${paths.report}`
    throw new ServeError('BAD_REQUEST', message, progress.lastFailure)
  }
  const inFiles = isSplit ? ` in ${counted(files.length, 'file')}` : ''
  process.stdout.write(`Transformed ${all}${inFiles} into ${paths.folder}\n`)
}

async function sendFiles(
  files: readonly InputFile[],
  endpoint: Endpoint,
  paths: OutputPaths,
  flags: TransformFlags,
  signal: AbortSignal,
): Promise<Progress> {
  const output = await OutputFolder.open(paths, files)
  const resumed = await resume(output, files, endpoint, flags)
  signal.addEventListener('abort', () => void endpoint.close())
  const offered = await fetchExecutionParameters(endpoint)
  const concurrency = flags.concurrency ?? offered.concurrency ?? defaultConcurrency
  const sender = new Sender(endpoint, concurrency, flags.retries)
  signal.addEventListener('abort', () => sender.stop(signal.reason))
  const progress = new Progress(resumed, sum(files.map(({ size }) => size)))
  const run = { sender, output, progress, signal }
  // The user's choice outranks a file's extension.
  const contentType = endpoint.headers['content-type']

  // One stream of steps, so that requests overlap across files as well as within them.
  async function* steps(): AsyncGenerator<Step> {
    for (const file of files) {
      signal.throwIfAborted()
      const kept = resumed.outputs.get(file.name)
      if (kept?.isFinished) {
        output.keep(file)
        progress.skip(file.size)
      } else if (flags.split === 'none') yield wholeFileStep(file, contentType, run)
      else {
        const batching = chooseBatching(file, contentType, offered, flags.recordsPerRequest)
        yield* splitFileSteps(file, batching, kept?.records ?? 0, run)
      }
    }
  }

  try {
    await commitInOrder(steps(), concurrency)
  } catch (error) {
    sender.stop(error)
    const { records, failed } = progress
    const cause = signal.aborted ? 'Interrupted.' : explain(error)
    const advice = `Run the command again to resume after ${counted(records, 'record')}.`
    throw new ServeError(
      signal.aborted ? 'CANCELLED' : 'CALL_FAILED',
      cause,
      records > failed ? advice : undefined,
    )
  } finally {
    progress.stop()
    await endpoint.close()
    output.close()
  }
  await output.writeReport(files)
  await rm(paths.checkpoint)
  return progress
}

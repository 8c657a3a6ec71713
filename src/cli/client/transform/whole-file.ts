import { accessSync, constants, createReadStream, statSync } from 'node:fs'
import { messageOf } from '../../../base/core/errors.js'
import { typeOfFile } from '../../../base/formats/file-types.js'
import type { Response } from '../endpoint.js'
import type { Step } from './in-order.js'
import type { InputFile } from './input-files.js'
import type { RunParts } from './run-parts.js'

/** Sends a file as one request. Both it and its answer stream, so either may be of any size. */
export async function sendWholeFile(file: InputFile, parts: RunParts): Step['ready'] {
  const { sender, output, tally } = parts
  const fail = (error: string, status?: number) => (): void => {
    const failures = [{ file: file.name, status, error }]
    output.discard(file)
    output.report(failures)
    tally.add(1, file.size, failures)
  }
  const read = async ({ body }: Response): Promise<void> => {
    output.begin(file)
    for await (const chunk of body as AsyncIterable<Buffer>) output.append(file, chunk)
    // Files do not wait for each other, so that an interruption loses no answer.
    output.finish(file, 1)
  }

  let size: number
  try {
    // Later, a failure to read it would look like the connection's.
    accessSync(file.path, constants.R_OK)
    size = statSync(file.path).size
  } catch (error) {
    return fail(messageOf(error))
  }
  const contentType = parts.contentType ?? typeOfFile(file.name)
  const payload = { contentType, size, open: () => createReadStream(file.path) }
  const sent = await sender.send({ payload, read })
  return 'fault' in sent
    ? fail(sent.fault.message, sent.fault.status)
    : () => tally.add(1, file.size)
}

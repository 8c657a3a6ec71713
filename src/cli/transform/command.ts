// `ortserve transform`: batch inference over files, like SageMaker's Batch Transform.
import type { Command } from 'commander'
import { ServeError } from '../../base/core/errors.js'
import {
  type HeaderFlags,
  headerOption,
  maxConcurrency,
  parseSplit,
  type Split,
  wholeNumber,
} from '../flags.js'
import { untilInterrupted } from '../signals.js'

export interface TransformFlags extends HeaderFlags {
  readonly input: string
  readonly output: string
  readonly split: Split
  readonly retries: number
  readonly concurrency?: number
  readonly recordsPerRequest?: number
}

const help = `
After an interruption, the same command resumes. If records fail, it lists them in
failed-records.jsonl in the output folder, and exits with 1.

Examples:
  ortserve transform http://127.0.0.1:8080/predictions/digits --input images --output labels
  ortserve transform http://127.0.0.1:8080/invocations --input rows.jsonl --output out --split line`

export function addTransformCommand(program: Command): void {
  program
    .command('transform')
    .description('send files or their lines to a server, and write NAME.out for each file NAME')
    .argument('<url>', 'where to POST, such as http://127.0.0.1:8080/predictions/MODEL')
    .requiredOption('--input <path>', 'a file, or a folder with its subfolders')
    .requiredOption('--output <folder>', 'where to write; it is created if missing')
    .option(
      '--split <type>',
      '"line": each line is a record, with a line of output',
      parseSplit,
      'none',
    )
    .option(
      '--concurrency <n>',
      "requests in flight (default: the server's MaxConcurrentTransforms, or 4)",
      wholeNumber(1, maxConcurrency),
    )
    .option(
      '--records-per-request <n>',
      'with --split line (default: 100 if the server takes several, or 1)',
      wholeNumber(1, 100_000),
    )
    .option('--content-type <type>', "of the requests (default: by the file's extension)")
    .addOption(headerOption())
    .option('--retries <n>', 'for each request, with backoff', wholeNumber(0, 10_000), 8)
    .addHelpText('after', help)
    .action(async (address: string, flags: TransformFlags) => {
      if (flags.recordsPerRequest !== undefined && flags.split !== 'line')
        throw new ServeError('USAGE', '--records-per-request needs --split line.')
      if (flags.output === '') throw new ServeError('USAGE', '--output is empty. Name a folder.')
      const { transform } = await import('./run.js')
      await untilInterrupted((signal) => transform(address, flags, signal))
    })
}

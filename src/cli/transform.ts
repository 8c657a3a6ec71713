import { type Command, Option } from 'commander'
import type { TransformRequest } from '../client/transform/run.js'
import { ServeError } from '../core/errors.js'
import {
  type HeaderFlags,
  headerOption,
  parseSplit,
  readTarget,
  wholeNumber,
} from './client-flags.js'
import { untilInterrupted } from './interruption.js'

type TransformFlags = Omit<TransformRequest, 'url' | 'headers'> & HeaderFlags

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
    .requiredOption('--output <folder>', 'where to write; it is made if missing')
    .addOption(
      new Option('--split <type>', '"line": each line is a record, and gets a line of output')
        .argParser(parseSplit)
        .default('none'),
    )
    .option(
      '--concurrency <n>',
      "requests at a time (default: the server's wish, or 4)",
      wholeNumber(1, 1000),
    )
    .option(
      '--records-per-request <n>',
      'with --split line (default: 100 if the server takes several, or 1)',
      wholeNumber(1, 100_000),
    )
    .option('--content-type <type>', "of the requests (default: by the file's ending)")
    .addOption(headerOption())
    .option('--retries <n>', 'for each request, with growing waits', wholeNumber(0, 10_000), 8)
    .addHelpText('after', help)
    .action(runTransform)
}

async function runTransform(address: string, flags: TransformFlags): Promise<void> {
  if (flags.recordsPerRequest !== undefined && flags.split !== 'line') {
    throw new ServeError('USAGE', '--records-per-request needs --split line.')
  }
  if (flags.output === '') throw new ServeError('USAGE', '--output is empty. Name a folder.')
  const target = await readTarget(address, flags)
  const { transform } = await import('../client/transform/run.js')
  const summary = await untilInterrupted((signal) => transform({ ...flags, ...target }, signal))
  process.stdout.write(`${summary}\n`)
}

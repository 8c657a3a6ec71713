import { type Command, InvalidArgumentError, Option } from 'commander'
import type { ProfileRequest } from '../client/profile/run.js'
import { StatusLine } from '../client/status-line.js'
import { ServeError } from '../core/errors.js'
import {
  type HeaderFlags,
  headerOption,
  parseSplit,
  readTarget,
  wholeNumber,
} from './client-flags.js'

type ProfileFlags = Omit<ProfileRequest, 'url' | 'headers'> & HeaderFlags & { readonly json?: true }

const help = `
Each caller sends again as soon as it has an answer. It exits with 1 if no request succeeds.

Example:
  ortserve profile http://127.0.0.1:8080/predictions/digits --input 3.png --concurrency 1,3,5`

export function addProfileCommand(program: Command): void {
  program
    .command('profile')
    .description("measure any server's throughput and latency at each concurrency")
    .argument('<url>', 'where to POST, such as http://127.0.0.1:8080/predictions/MODEL')
    .requiredOption('--input <file>', "the requests' body")
    .addOption(
      new Option('--concurrency <list>', 'callers at each level')
        .argParser((text) =>
          text
            .trim()
            .split(/\s*,\s*/)
            .map(wholeNumber(1, 10_000)),
        )
        .default([1, 2, 4, 8, 16], '1,2,4,8,16'),
    )
    .option('--requests <n>', 'at each level', wholeNumber(1, 10_000_000), 100)
    .option(
      '--latency-budget <ms>',
      'also give the most throughput whose p90 is within this',
      parseBudget,
    )
    .option(
      '--warm-up <n>',
      'requests to send first, which do not count',
      wholeNumber(0, 1_000_000),
      0,
    )
    .option('--split <type>', '"line": send the lines of the file in turn', parseSplit, 'none')
    .option('--content-type <type>', "of the requests (default: by the file's ending)")
    .addOption(headerOption())
    .option('--json', 'print JSON in place of the table and the chart')
    .addHelpText('after', help)
    .action(runProfile)
}

function parseBudget(text: string): number {
  const ms = Number(text.replace(/\s*ms$/, ''))
  if (ms > 0 && Number.isFinite(ms)) return ms
  throw new InvalidArgumentError('It takes a number of milliseconds, more than 0.')
}

async function runProfile(address: string, flags: ProfileFlags): Promise<void> {
  const target = await readTarget(address, flags)
  const [{ profile }, { showCurve }] = await Promise.all([
    import('../client/profile/run.js'),
    import('../client/profile/table.js'),
  ])
  const line = new StatusLine(process.stderr)
  const most = Math.max(...flags.concurrency)
  if (most > flags.requests)
    line.tell(
      `warning: ${flags.requests} requests cannot keep ${most} callers busy. Raise --requests.`,
    )
  const { firstFailure, ...curve } = await profile({ ...flags, ...target }, (text) =>
    line.update(text),
  ).finally(() => line.clear())
  process.stdout.write(`${flags.json ? JSON.stringify(curve) : showCurve(curve)}\n`)
  if (curve.levels.every(({ failed, requests }) => failed === requests))
    throw new ServeError('UNAVAILABLE', `Every request failed. The first: ${firstFailure}`)
  if (firstFailure !== undefined)
    line.tell(`warning: Some requests failed. The first: ${firstFailure}`)
}

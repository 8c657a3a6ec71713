// The commands that call a running server.
import { type Command, InvalidArgumentError, Option } from 'commander'
import { ServeError } from '../base/core/errors.js'
import type { ProfileRequest } from './client/profile/run.js'
import { printable, StatusLine } from './client/status-line.js'
import type { HeaderFlags } from './client/target.js'
import type { TransformRequest } from './client/transform/run.js'
import { untilInterrupted } from './interruption.js'
import { collect } from './repeated-flags.js'

/** SageMaker spells them "Line" and "None". */
function parseSplit(text: string): 'line' | 'none' {
  const split = text.toLowerCase()
  if (split === 'line' || split === 'none') return split
  throw new InvalidArgumentError('It takes line or none.')
}

function wholeNumber(least: number, most: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text)
    throw new InvalidArgumentError(`It takes a whole number from ${least} to ${most}.`)
  }
}

function headerOption(): Option {
  return new Option(
    '-H, --header <header>',
    '"Name: value", or @FILE with one on each line; may be repeated',
  ).argParser(collect)
}

async function readTarget(address: string, flags: HeaderFlags) {
  return (await import('./client/target.js')).parseTarget(address, flags)
}

interface DeployFlags extends HeaderFlags {
  readonly url: string
  readonly wait: boolean
  readonly json?: true
}

const deployHelp = `
The server does the work, and needs --enable-model-api. It exits with 1 if the deployment is
rolled back. The same command again follows one that is under way.

Example, with this in minilm.yaml:
  name: minilm
  source: hf://Xenova/all-MiniLM-L6-v2
  samples: [A cat sat on the mat., Stocks fell on Monday.]

  ortserve deploy minilm.yaml`

export function addDeployCommand(program: Command): void {
  program
    .command('deploy')
    .description('take a model from its source to live traffic, and check it on the way')
    .argument('<file>', "the deployment's YAML")
    .option('--url <url>', "the server's management port", 'http://127.0.0.1:8081')
    .addOption(headerOption())
    .option('--no-wait', 'return once the server has accepted it')
    .option('--json', "print the deployment's record, and the progress to stderr")
    .addHelpText('after', deployHelp)
    .action(runDeploy)
}

async function runDeploy(file: string, flags: DeployFlags): Promise<void> {
  const target = await readTarget(flags.url, flags)
  const { deploy } = await import('./client/deploy.js')
  const line = new StatusLine(flags.json ? process.stderr : process.stdout)
  const report = await untilInterrupted((signal) =>
    deploy({ file, wait: flags.wait, ...target }, line, signal),
  )
  if (flags.json) process.stdout.write(`${JSON.stringify(report, null, 2)}\n`)
  if (report.error === undefined) return
  const message = printable(`Version ${report.version} is rolled back. ${report.error}`)
  throw new ServeError('LOAD_FAILED', message)
}

type ProfileFlags = Omit<ProfileRequest, 'url' | 'headers'> & HeaderFlags & { readonly json?: true }

const profileHelp = `
Each client sends again as soon as it has an answer. It exits with 1 if no request succeeds.

Example:
  ortserve profile http://127.0.0.1:8080/predictions/digits --input 3.png --concurrency 1,3,5`

export function addProfileCommand(program: Command): void {
  program
    .command('profile')
    .description("measure any server's throughput and latency at each concurrency")
    .argument('<url>', 'where to POST, such as http://127.0.0.1:8080/predictions/MODEL')
    .requiredOption('--input <file>', "the requests' body")
    .addOption(
      new Option('--concurrency <list>', 'clients at each level')
        .argParser((text) => text.split(',').map((it) => wholeNumber(1, 10_000)(it.trim())))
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
    .addHelpText('after', profileHelp)
    .action(runProfile)
}

function parseBudget(text: string): number {
  const ms = Number(text.replace(/\s*ms$/, ''))
  if (ms > 0 && Number.isFinite(ms)) return ms
  throw new InvalidArgumentError('It takes a number of milliseconds, more than 0.')
}

async function runProfile(address: string, flags: ProfileFlags): Promise<void> {
  const target = await readTarget(address, flags)
  const { profile } = await import('./client/profile/run.js')
  const { showCurve } = await import('./client/profile/table.js')
  const line = new StatusLine(process.stderr)
  const most = Math.max(...flags.concurrency)
  if (most > flags.requests)
    line.tell(
      `warning: ${flags.requests} requests cannot keep ${most} clients busy. Raise --requests.`,
    )
  const { firstFailure, ...curve } = await profile({ ...flags, ...target }, (text) =>
    line.update(text),
  ).finally(() => line.clear())
  process.stdout.write(`${flags.json ? JSON.stringify(curve) : showCurve(curve)}\n`)
  if (curve.levels.every(({ failed, requests }) => failed === requests))
    throw new ServeError('CALL_FAILED', `Every request failed. The first: ${firstFailure}`)
  if (firstFailure !== undefined)
    line.tell(`warning: Some requests failed. The first: ${firstFailure}`)
}

type TransformFlags = Omit<TransformRequest, 'url' | 'headers'> & HeaderFlags

const transformHelp = `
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
    .addHelpText('after', transformHelp)
    .action(runTransform)
}

async function runTransform(address: string, flags: TransformFlags): Promise<void> {
  if (flags.recordsPerRequest !== undefined && flags.split !== 'line') {
    throw new ServeError('USAGE', '--records-per-request needs --split line.')
  }
  if (flags.output === '') throw new ServeError('USAGE', '--output is empty. Name a folder.')
  const target = await readTarget(address, flags)
  const { transform } = await import('./client/transform/run.js')
  const summary = await untilInterrupted((signal) => transform({ ...flags, ...target }, signal))
  process.stdout.write(`${summary}\n`)
}

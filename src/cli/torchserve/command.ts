import { Command, Option } from 'commander'
import { addConfigFlags, isNamedTorchServe } from '../config-flags.js'
import { Refusal } from './refusal.js'
import { type StartFlags, start } from './start.js'
import { stop } from './stop.js'

interface Flags extends StartFlags {
  readonly stop?: boolean
  readonly version?: boolean
}

export const torchServeHelp = `
It also takes the command line of torchserve; see "ortserve --start --help":
  ortserve --start --model-store models --models all
  ortserve --stop`

const examples = `
Examples:
  $0 --start --ts-config config.properties
  $0 --start --foreground --model-store models --models a.mar b=other.mar
  $0 --stop`

export function isTorchServeCall([first]: readonly string[]): boolean {
  if (first === undefined || ['-h', '--help'].includes(first)) return isNamedTorchServe()
  return first.startsWith('-')
}

export async function runAsTorchServe(args: readonly string[], version: string): Promise<void> {
  const command = describeCommand(isNamedTorchServe() ? 'torchserve' : 'ortserve')
  const spelled = args.map((arg) => spellOut(arg, command))
  const flags = command.parse(spelled, { from: 'user' }).opts<Flags>()
  try {
    if (flags.version) printVersion(version)
    else if (flags.stop) await stop()
    else await start(flags, spelled)
  } catch (error) {
    if (!(error instanceof Refusal)) throw error
    process.stdout.write(`${error.message}\n`)
    process.exitCode = 1
  }
}

function describeCommand(name: string): Command {
  const command = new Command(name)
    .description('Start or stop the server, with the flags of torchserve')
    .addOption(
      new Option('--start', 'start in the background (the default)').conflicts(['stop', 'version']),
    )
    .addOption(
      new Option('--stop', 'answer the accepted requests, and stop').conflicts(['version']),
    )
    .option('--foreground', 'stay in the foreground')
    .option('-v, --version', 'print the version')
    .addOption(new Option('--detached-as <name>').hideHelp())
  return addConfigFlags(command)
    .addHelpText('after', examples.replaceAll('$0', name))
    .exitOverride()
}

/** Python's parser takes any start of a flag that fits only one, as in `--disable-token`. */
function spellOut(arg: string, { options }: Command): string {
  const [, typed, value = ''] = /^(--[^=]+)(=.*)?$/s.exec(arg) ?? []
  if (typed === undefined) return arg
  const fitting = options.filter(({ long, short }) =>
    [long, short].some((flag) => flag?.startsWith(typed)),
  )
  return fitting.length === 1 ? `${fitting[0]?.long}${value}` : arg
}

function printVersion(version: string): void {
  if (!isNamedTorchServe()) return void process.stdout.write(`ortserve ${version}\n`)
  // Scripts choose their flags by this line.
  process.stdout.write('TorchServe Version is 0.12.0\n')
  process.stderr.write(`This is ortserve ${version}, in its place.\n`)
}

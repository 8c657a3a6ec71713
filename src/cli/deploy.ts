import type { Command } from 'commander'
import { printable, StatusLine } from '../client/status-line.js'
import { ServeError } from '../core/errors.js'
import { type HeaderFlags, headerOption, readTarget } from './client-flags.js'
import { untilInterrupted } from './interruption.js'

interface DeployFlags extends HeaderFlags {
  readonly url: string
  readonly wait: boolean
  readonly json?: true
}

const help = `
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
    .addHelpText('after', help)
    .action(runDeploy)
}

async function runDeploy(file: string, flags: DeployFlags): Promise<void> {
  const target = await readTarget(flags.url, flags)
  const { deploy } = await import('../client/deploy.js')
  const line = new StatusLine(flags.json ? process.stderr : process.stdout)
  const report = await untilInterrupted((signal) =>
    deploy({ file, wait: flags.wait, ...target }, line, signal),
  )
  if (flags.json) process.stdout.write(`${JSON.stringify(report, null, 2)}\n`)
  if (report.error !== undefined)
    throw new ServeError(
      'LOAD_FAILED',
      printable(`Version ${report.version} is rolled back. ${report.error}`),
    )
}

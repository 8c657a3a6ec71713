#!/usr/bin/env node
import { createRequire } from 'node:module'
import { Command, CommanderError } from 'commander'
import { explain, ServeError } from '../core/errors.js'
import { addArchiveCommand } from './archive.js'
import { addArchiveWorkflowCommand } from './archive-workflow.js'
import { addConfigCommand } from './config.js'
import { addDoctorCommand } from './doctor.js'
import { addInstallCudaCommand } from './install-cuda.js'
import { addServeCommand } from './serve.js'

const { version, description } = createRequire(import.meta.url)('../../../package.json') as Record<
  string,
  string
>

const program = new Command('ortserve')
  .description(description ?? '')
  .version(`ortserve ${version}`, '-v, --version')
  // Or "archive --version" would be taken for this one.
  .enablePositionalOptions()
  .exitOverride()

addServeCommand(program)
addArchiveCommand(program)
addArchiveWorkflowCommand(program)
addConfigCommand(program)
addDoctorCommand(program)
addInstallCudaCommand(program)

/** `torchserve` takes these anywhere among its flags. */
function refuseDaemonFlags(args: readonly string[]): void {
  const flag = args.find((arg) => arg === '--start' || arg === '--stop')
  if (flag === undefined) return
  throw new ServeError(
    'USAGE',
    `This version has no ${flag}, because it runs only in the foreground`,
    'Use "ortserve serve" with the same flags, and stop it with Ctrl-C or SIGTERM.',
  )
}

try {
  refuseDaemonFlags(process.argv.slice(2))
  await program.parseAsync()
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2
  } else {
    process.stderr.write(`error: ${explain(error)}\n`)
    process.exitCode = error instanceof ServeError && error.code === 'USAGE' ? 2 : 1
  }
}

#!/usr/bin/env node
import { Command, CommanderError } from 'commander'
import { explain, ServeError } from '../base/core/errors.js'
import { ownPackage } from '../base/system/package.js'
import { addArchiveCommand, addArchiveWorkflowCommand } from './archive.js'
import { addConfigCommand } from './config-flags.js'
import { addDeployCommand } from './deploy.js'
import { addDoctorCommand } from './doctor/command.js'
import { addInstallCudaCommand } from './install-cuda.js'
import { addProfileCommand } from './profile.js'
import { addServeCommand } from './serve.js'
import { isTorchServeCall, runAsTorchServe, torchServeHelp } from './torchserve/command.js'
import { addTransformCommand } from './transform/command.js'

const { version, description } = ownPackage

const program = new Command('ortserve')
  .description(description)
  .version(`ortserve ${version}`, '-v, --version')
  // Or "archive --version" would be taken for this one.
  .enablePositionalOptions()
  .addHelpText('after', `\nExample:\n  ortserve serve model.onnx\n${torchServeHelp}`)
  .exitOverride()

addServeCommand(program)
addArchiveCommand(program)
addArchiveWorkflowCommand(program)
addDeployCommand(program)
addProfileCommand(program)
addTransformCommand(program)
addConfigCommand(program)
addDoctorCommand(program)
addInstallCudaCommand(program)

try {
  const args = process.argv.slice(2)
  if (isTorchServeCall(args)) await runAsTorchServe(args, version)
  else await program.parseAsync()
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2
  } else {
    const code = error instanceof ServeError ? error.code : undefined
    process.stderr.write(`error: ${explain(error)}${code ? ` [${code}]` : ''}\n`)
    process.exitCode = code === 'USAGE' ? 2 : 1
  }
}

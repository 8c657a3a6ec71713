#!/usr/bin/env node
import { createRequire } from 'node:module'
import { Command, CommanderError } from 'commander'
import { explain, ServeError } from '../core/errors.js'
import { addArchiveCommand } from './archive.js'
import { addConfigCommand } from './config.js'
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
addConfigCommand(program)

try {
  await program.parseAsync()
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2
  } else {
    process.stderr.write(`error: ${explain(error)}\n`)
    process.exitCode = error instanceof ServeError && error.code === 'USAGE' ? 2 : 1
  }
}

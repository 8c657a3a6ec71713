import type { Command } from 'commander'
import type { startApp } from '../app.js'
import { ServeError } from '../core/errors.js'
import { addConfigFlags, type ConfigFlags } from './config-flags.js'
import { addToList } from './repeated-flags.js'

export interface SourceFlags extends ConfigFlags {
  readonly handler?: string
  readonly extraFiles?: readonly string[]
}

const setHint = '$1. Settings go in --set, as in --set inference_address=http://127.0.0.1:9000\n'

/** All that `serve` takes. */
export function addSourceFlags(command: Command): Command {
  command
    .argument('[sources...]', 'an .onnx file, an archive, a folder, hf://ORG/NAME or a URL')
    .option(
      '--handler <name or file>',
      'a built-in handler, or a JavaScript, TypeScript or Python file',
    )
    .option(
      '--extra-files <files>',
      'a comma list of files for the handler, such as its labels',
      addToList,
    )
    .configureOutput({
      outputError: (text, write) => write(text.replace(/^(error: unknown option .*)\n$/, setHint)),
    })
  return addConfigFlags(command)
}

export function extrasOf(
  sources: readonly string[],
  { handler, extraFiles, models = [] }: SourceFlags,
): Parameters<typeof startApp>[1] {
  if ((handler ?? extraFiles) === undefined || sources.length + models.length > 0)
    return { handler, extraFiles }
  throw new ServeError(
    'USAGE',
    '--handler and --extra-files need a model: ortserve serve SOURCE --handler NAME',
  )
}

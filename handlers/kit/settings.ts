import type { HandlerContext } from '../../src/base/core/handler.js'
import type { Fields, Schema } from '../../src/base/formats/fields.js'

/** The built-in handlers' settings in the `handler:` map. Its other keys are the user's own. */
export async function settingsIn<Kinds extends Schema>(
  { config }: Partial<Pick<HandlerContext, 'config'>>,
  schema: Kinds,
): Promise<Fields<Kinds>> {
  const { pickFields } = await import('../../src/base/formats/fields.js')
  return pickFields('The handler section of model-config.yaml', config?.handler, schema)
}

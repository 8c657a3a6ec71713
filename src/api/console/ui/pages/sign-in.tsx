import { useState } from 'preact/hooks'
import { get, saveKey } from '../api/client.js'
import { refresh } from '../live/use-poll.js'
import { ActionForm, KeyField, useAction } from '../parts/fields.js'

export function SignIn() {
  const action = useAction()
  const [key, setKey] = useState('')

  async function signIn(): Promise<string> {
    saveKey('management', key)
    await get('/stats')
    await refresh()
    return ''
  }

  return (
    <div class="card sign-in">
      <h1>This server wants a key</h1>
      <p class="muted">
        It is in <code>key_file.json</code> in the server's working folder, unless you supplied your
        own. Only this tab keeps it.
      </p>
      <ActionForm action={action} verb="Sign in" work={signIn}>
        <KeyField name="management" value={key} onChange={setKey} />
      </ActionForm>
    </div>
  )
}

import { useLayoutEffect, useRef, useState } from 'preact/hooks'
import { type History, useHistory } from './activity.js'
import { forgetKeys, get, readKey, saveKey } from './api.js'
import { ActionForm, KeyField } from './components/forms.js'
import { Badge, Contained, ErrorNotice } from './components/layout.js'
import { linkTo, type PageId, type Section, sections, usePageId } from './navigation.js'
import { DeploymentPage, DeploymentsPage } from './pages/deployments.js'
import { JobsPage } from './pages/jobs.js'
import { ModelPage, ModelsPage } from './pages/models.js'
import { WorkflowPage, WorkflowsPage } from './pages/workflows.js'
import { refresh } from './polling.js'

export function App() {
  const pageId = usePageId()
  const { value: history, error } = useHistory()
  const isLocked = error?.code === 'INVALID_KEY'
  const address = linkTo(pageId.section, pageId.name)
  const main = useRef<HTMLElement>(null)
  const hasMoved = useRef(false)

  // As after a real link, reading and tabbing start at the new page's top.
  useLayoutEffect(() => {
    const field = isLocked ? main.current?.querySelector('input') : undefined
    if (hasMoved.current) (field ?? main.current)?.focus({ preventScroll: true })
    hasMoved.current = true
    scrollTo(0, 0)
  }, [address, isLocked])

  return (
    <>
      <header>
        <span class="brand">
          <img src="icon.svg" alt="" />
          ortserve
        </span>
        {!isLocked && <Navigation current={pageId.section} />}
        <span class="session">
          {!isLocked && (history || error) && <Badge state={error ? 'offline' : 'live'} />}
          {!isLocked && readKey('management') && (
            <button type="button" onClick={signOut}>
              Sign out
            </button>
          )}
        </span>
      </header>
      <main ref={main} tabIndex={-1}>
        {isLocked ? <SignIn /> : <ErrorNotice error={error} />}
        {/* Hidden and not removed, so that a key's expiry loses no form. */}
        {history && (
          <div key={address} class="page" hidden={isLocked}>
            <Contained>{pageAt(pageId, history)}</Contained>
          </div>
        )}
      </main>
    </>
  )
}

function Navigation({ current }: { current: Section }) {
  return (
    <nav aria-label="Sections">
      {(Object.keys(sections) as Section[]).map((section) => (
        <a key={section} href={linkTo(section)} aria-current={section === current && 'page'}>
          {sections[section]}
        </a>
      ))}
    </nav>
  )
}

function pageAt({ section, name }: PageId, history: History) {
  switch (section) {
    case 'models':
      return name ? <ModelPage name={name} history={history} /> : <ModelsPage history={history} />
    case 'workflows':
      if (name === undefined) return <WorkflowsPage history={history} />
      return <WorkflowPage name={name} history={history} />
    case 'jobs':
      return <JobsPage />
    case 'deployments':
      return name ? <DeploymentPage id={name} /> : <DeploymentsPage />
  }
}

/** The reload also drops all that was read with the keys. */
function signOut(): void {
  forgetKeys()
  location.reload()
}

function SignIn() {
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
      <ActionForm verb="Sign in" work={signIn}>
        <KeyField name="management" value={key} onChange={setKey} />
      </ActionForm>
    </div>
  )
}

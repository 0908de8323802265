//! Names the case when a body hits a guard page, which ends the whole process.

use std::cell::Cell;
use std::sync::Once;

thread_local! {
    /// What this thread prints if it faults.
    static NOTE: Cell<*const str> = const { Cell::new("") };
}

/// Does `work`, and prints `note` if that crashes this thread.
pub fn noting<T>(note: &str, work: impl FnOnce() -> T) -> T {
    struct Restore(*const str);
    impl Drop for Restore {
        fn drop(&mut self) {
            NOTE.set(self.0);
        }
    }

    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            // SAFETY: zeros are a valid `sigaction`, and the handler only calls `write`.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                action.sa_sigaction = print_note as *const () as usize;
                action.sa_flags = libc::SA_RESETHAND | libc::SA_ONSTACK;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    });
    let _restore = Restore(NOTE.replace(note));
    work()
}

/// On return the instruction faults again, this time with the default action.
extern "C" fn print_note(_signal: libc::c_int) {
    // SAFETY: `noting` keeps the note alive for as long as it is set.
    unsafe {
        let note = &*NOTE.get();
        libc::write(libc::STDERR_FILENO, note.as_ptr().cast(), note.len());
    }
}

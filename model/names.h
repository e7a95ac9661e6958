/* The words that the model and the recorded traces share. */

/* Commands. */
#define C_UP    1
#define C_ADOPT 2
#define C_DOWN  3 /* with --volumes */

/* States of an enrollment. */
#define S_ABSENT   0
#define S_PENDING  1
#define S_CAPTURED 2
#define S_ENROLLED 3
#define S_RETIRING 4
#define S_RETIRED  5

/* Events. Each transition emits exactly one. */
#define E_BEGIN   1
#define E_READ    2
#define E_DECIDE  3
#define E_SITE    4
#define E_SWAP    5
#define E_CHECK   6
#define E_CREATE  7
#define E_MARK    8
#define E_SEE     9
#define E_DELETE  10
#define E_CLOSE   11
#define E_DEPLOY  12
#define E_FAIL    13
#define E_CRASH   14
#define E_SUCCEED 15
#define E_GIVE_UP 16
#define E_OUTSIDE 17
#define E_POWER   18
#define E_LIST    19

/* The actor of an event that is no client's. */
#define A_WORLD 2
